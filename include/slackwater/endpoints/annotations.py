"""Endpoints that fleet.yaml does not list, read from the annotations of Deployments and InferenceServices."""

from collections.abc import Mapping
from typing import Any

import yaml
from pydantic import ValidationError

from slackwater.common.fields import findings
from slackwater.config import Fleet
from slackwater.config.endpoints import Endpoint
from slackwater.errors import InputError
from slackwater.kube.resources import pod_requests

Manifest = Mapping[str, Any]

SLO = "llm.slo.latency_p95_ms"
HOME, SITES, ROUTER = "slackwater/home", "slackwater/sites", "slackwater/router"
_FIELDS: dict[str, tuple[str, ...]] = {
    SLO: ("slo", "p95_ms"),
    "llm.migration.tolerant": ("moving", "tolerant"),
    "llm.data-gravity": ("moving", "data_gravity"),
    "slackwater/stateful": ("moving", "stateful"),
    "slackwater/local-data": ("moving", "local_data"),
    "slackwater/data-gb": ("moving", "data_gb"),
    "slackwater/port": ("port",),
    HOME: ("home",),
    SITES: ("sites",),
    ROUTER: ("router",),
}
_LONGEST_ROUTER = 10_000


def annotations_of(found: Manifest) -> dict[str, str]:
    """The annotations that describe an endpoint. The object's override its pods'. Empty unless an SLO is stated."""
    spec, metadata = found.get("spec", {}), found["metadata"]
    if any(owner.get("controller") for owner in metadata.get("ownerReferences", [])) and found["kind"] == "Deployment":
        return {}  # Its owner sets its replicas, and is the endpoint if anything is.
    pods = spec.get("podAnnotations") or spec.get("template", {}).get("metadata", {}).get("annotations") or {}
    stated = {key: text.strip() for key, text in (pods | (metadata.get("annotations") or {})).items() if key in _FIELDS}
    return stated if SLO in stated else {}


def endpoint_from(fleet: Fleet, copies: Mapping[str, Manifest], earlier: Endpoint | None = None) -> Endpoint:
    """Build an endpoint from its object at each site. Raises `InputError`, naming the object and the annotation."""
    first = next(iter(copies.values()))
    try:
        home = _home(copies, earlier)
        endpoint = Endpoint.model_validate(_settings(fleet, copies, home))
        for _, name in endpoint.named_sites():
            fleet.site(name)
    except ValidationError as error:
        found = (found for detail in error.errors() for found in findings(detail))
        causes = " ".join(f"{_annotation_at(at)}: {cause}" for at, cause in found)
        raise InputError(f"{describe(first)} in {home}: {causes}") from None
    except InputError as error:
        raise InputError(f"{describe(first)} in {', '.join(copies)}: {error}") from None
    return endpoint


def describe(found: Manifest) -> str:
    return f"{found['kind']} {found['metadata']['namespace']}/{found['metadata']['name']}"


def replicas_of(found: Manifest) -> int:
    return 0 if found["spec"].get("suspend") else int(found["spec"].get("replicas", 1))


def _home(copies: Mapping[str, Manifest], earlier: Endpoint | None) -> str:
    """The home site: as annotated, else as stored, else where replicas run (which a later move would change)."""
    stated = {home for found in copies.values() if (home := annotations_of(found).get(HOME))}
    running = [site for site, found in copies.items() if replicas_of(found)] or list(copies)
    known = [earlier.home] if earlier and earlier.home in copies else []
    home, *others = sorted(stated) or known or running
    if others:
        raise InputError(f"its home could be {home} or {others[0]}. Give every copy the same {HOME}.")
    if home not in copies:
        raise InputError(f"{HOME}: it has no annotated copy in {home!r}.")
    return home


def _settings(fleet: Fleet, copies: Mapping[str, Manifest], home: str) -> dict[str, Any]:
    found = copies[home]
    settings: dict[str, Any] = {
        "kind": found["kind"],
        "name": found["metadata"]["name"],
        "namespace": found["metadata"]["namespace"],
        "home": home,
        "sites": list(copies),
        "replicas": {"min": 1, "max": max(1, *map(replicas_of, copies.values()))},
        "slo": {},
        "moving": {"tolerant": False},
    } | _hardware(found, {pool.resource for pool in fleet.site(home).pools})
    for key, text in annotations_of(found).items():
        *section, name = _FIELDS[key]
        (settings[section[0]] if section else settings)[name] = _value(key, text)
    return settings


def _value(key: str, text: str) -> object:
    if key == SITES:
        return text.replace(",", " ").split()
    if key != ROUTER:
        return text if key == HOME else text.lower().removesuffix("ms").strip()
    try:
        if len(text) <= _LONGEST_ROUTER and not any(isinstance(one, yaml.AliasToken) for one in yaml.scan(text)):
            return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        pass
    raise InputError(f"{ROUTER}: should be YAML or JSON of up to {_LONGEST_ROUTER:,} characters, with no aliases.")


def _hardware(found: Manifest, resources: set[str]) -> dict[str, Any]:
    spec = found["spec"]
    if found["kind"] == "InferenceService":
        port = spec.get("containerPort") or spec.get("endpoint", {}).get("port")
        return {"gpus": spec.get("resources", {}).get("gpu", 1)} | ({"port": port} if port else {})
    pod = spec["template"]["spec"]
    gpus = int(sum(count for name, count in pod_requests(pod).items() if name in resources))
    ports = [port["containerPort"] for one in pod["containers"] for port in one.get("ports", [])]
    return {"gpus": gpus} | ({"port": ports[0]} if ports else {})


def _annotation_at(at: tuple[str | int, ...]) -> str:
    for key, field in _FIELDS.items():
        if at[: len(field)] == field:
            return " ".join([key, *map(str, at[len(field) :])])
    return ".".join(map(str, at))
