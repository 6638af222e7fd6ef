"""Label requirements, taints and tolerations, as the scheduler and Karpenter read them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from slackwater.cluster.labels import OPERATORS, Allowed, combined, usual_key
from slackwater.doctor.manifests.values import ShapeError, Value
from slackwater.errors import suggest


def exactly(labels: Value) -> dict[str, Allowed]:
    return {usual_key(key): Allowed.of(value) for key, value in labels.texts().items()}


def expressions(items: Value) -> dict[str, Allowed]:
    return combined(*({usual_key(item["key"].text()): _expression(item)} for item in items.each()))


def selects(selector: Value, labels: Mapping[str, str]) -> bool:
    wanted = combined(exactly(selector["matchLabels"]), expressions(selector["matchExpressions"]))
    return bool(selector) and all(labels.get(key) in allowed for key, allowed in wanted.items())


def _expression(item: Value) -> Allowed:
    operator, values = item["operator"].text(), item["values"].each()
    if operator not in OPERATORS:
        raise ShapeError(item["operator"], f"is not an operator. {suggest(operator[:40], OPERATORS)}")
    if not operator.startswith(("G", "L")):
        return Allowed.by(operator, [value.text() for value in values])
    if len(values) != 1:
        raise ShapeError(item["values"], f"should hold one number for {operator}.")
    return Allowed.by(operator, [str(values[0].count())])


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{f'={self.value}' if self.value else ''}:{self.effect}"


class Toleration(NamedTuple):
    key: str
    value: str | None
    """None for any."""
    effect: str

    def covers(self, taint: Taint) -> bool:
        same_key = self.key == taint.key or (not self.key and self.value is None)
        return same_key and self.value in (None, taint.value) and self.effect in ("", taint.effect)


def taints_in(items: Value) -> tuple[Taint, ...]:
    """Those that keep pods off."""
    taints = (Taint(one["key"].text(), one["value"].text(), one["effect"].text("NoSchedule")) for one in items.each())
    return tuple(taint for taint in taints if taint.effect != "PreferNoSchedule")


def tolerations_in(items: Value) -> list[Toleration]:
    return [
        Toleration(
            one["key"].text(), None if one["operator"].text() == "Exists" else one["value"].text(), one["effect"].text()
        )
        for one in items.each()
    ]


def untolerated(taints: Iterable[Taint], tolerations: list[Toleration]) -> list[Taint]:
    return [taint for taint in taints if not any(toleration.covers(taint) for toleration in tolerations)]
