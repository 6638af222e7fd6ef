"""Label requirements, taints and tolerations, as the scheduler and Karpenter read them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from slackwater.cli.doctor.manifests.values import ManifestFieldError, ManifestValue
from slackwater.errors import suggest
from slackwater.kube.labels import OPERATORS, AllowedValues, combined, usual_key


def exactly(labels: ManifestValue) -> dict[str, AllowedValues]:
    return {usual_key(key): AllowedValues.of(value) for key, value in labels.texts().items()}


def expressions(items: ManifestValue) -> dict[str, AllowedValues]:
    return combined(*({usual_key(item["key"].text()): _expression(item)} for item in items.each()))


def selects(selector: ManifestValue, labels: Mapping[str, str]) -> bool:
    wanted = combined(exactly(selector["matchLabels"]), expressions(selector["matchExpressions"]))
    return bool(selector) and all(labels.get(key) in allowed for key, allowed in wanted.items())


def _expression(item: ManifestValue) -> AllowedValues:
    operator, values = item["operator"].text(), item["values"].each()
    if operator not in OPERATORS:
        raise ManifestFieldError(item["operator"], f"is not an operator. {suggest(operator[:40], OPERATORS)}")
    if not operator.startswith(("G", "L")):
        return AllowedValues.by(operator, [value.text() for value in values])
    if len(values) != 1:
        raise ManifestFieldError(item["values"], f"should hold one number for {operator}.")
    return AllowedValues.by(operator, [str(values[0].count())])


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{f'={self.value}' if self.value else ''}:{self.effect}"


class PodToleration(NamedTuple):
    key: str
    value: str | None
    """None for the operator Exists, which matches any value."""
    effect: str

    def covers(self, taint: Taint) -> bool:
        same_key = self.key == taint.key or (not self.key and self.value is None)
        return same_key and self.value in (None, taint.value) and self.effect in ("", taint.effect)


def taints_in(items: ManifestValue) -> tuple[Taint, ...]:
    """The taints that keep pods off a node: all but PreferNoSchedule."""
    taints = (Taint(one["key"].text(), one["value"].text(), one["effect"].text("NoSchedule")) for one in items.each())
    return tuple(taint for taint in taints if taint.effect != "PreferNoSchedule")


def tolerations_in(items: ManifestValue) -> list[PodToleration]:
    return [
        PodToleration(
            one["key"].text(), None if one["operator"].text() == "Exists" else one["value"].text(), one["effect"].text()
        )
        for one in items.each()
    ]


def untolerated(taints: Iterable[Taint], tolerations: list[PodToleration]) -> list[Taint]:
    return [taint for taint in taints if not any(toleration.covers(taint) for toleration in tolerations)]
