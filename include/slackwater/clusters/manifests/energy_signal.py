"""The EnergySignal CRD."""

from typing import Any

from slackwater.clusters.manifests.objects import manifest
from slackwater.kube.energy_signals import EnergySignal
from slackwater.kube.objects import ENERGY_SIGNAL, Kind, Manifest

_GROUP, _VERSION = ENERGY_SIGNAL.api_version.split("/")
_CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
_COLUMNS: list[Manifest] = [
    {"name": "USD/MWh", "type": "number", "jsonPath": ".spec.priceUsdPerMWh"},
    {"name": "gCO2/kWh", "type": "number", "jsonPath": ".spec.carbonGCO2PerKWh"},
    {"name": "Stress", "type": "string", "jsonPath": ".spec.stressLevel"},
    {"name": "Updated", "type": "date", "jsonPath": ".spec.timestamp"},
    {"name": "Local", "type": "boolean", "jsonPath": ".spec.local"},
    {"name": "Generated", "type": "boolean", "jsonPath": ".spec.generated"},
    {"name": "Zone", "type": "string", "jsonPath": ".spec.zone", "priority": 1},
    {"name": "Expires", "type": "string", "jsonPath": ".spec.expiresAt", "priority": 1},
]


def energy_signal_crd() -> Manifest:
    spec = EnergySignal.model_json_schema()
    schema = {"type": "object", "required": ["spec"], "properties": {"spec": _structural(spec, spec["$defs"])}}
    version = {"name": _VERSION, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    definition = {
        "group": _GROUP,
        "scope": "Cluster",
        "names": {"kind": ENERGY_SIGNAL.kind, "plural": ENERGY_SIGNAL.plural, "singular": "energysignal"},
        "versions": [version | {"additionalPrinterColumns": [dict(column) for column in _COLUMNS]}],
    }
    return manifest(_CRD, f"{ENERGY_SIGNAL.plural}.{_GROUP}", spec=definition)


def _structural(schema: dict[str, Any], models: dict[str, Any]) -> dict[str, Any]:
    """A JSON Schema as Kubernetes takes it: with no references, and with absence in the place of null."""
    flat = schema.get("anyOf", [{}])[0] | schema
    if "$ref" in flat:
        flat = models[flat["$ref"].rpartition("/")[2]] | flat
    kept = {key: value for key, value in flat.items() if key not in ("anyOf", "$ref", "$defs", "title", "default")}
    for key in ("items", "additionalProperties"):
        if key in kept:
            kept[key] = _structural(kept[key], models)
    if "properties" in kept:
        kept["properties"] = {name: _structural(part, models) for name, part in kept["properties"].items()}
    return kept
