"""Read fleet.yaml, with the files that it names."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from slackwater.config.document import Document
from slackwater.config.fleet import Fleet
from slackwater.config.instances import InstanceType, load_instances
from slackwater.config.profiles import load_profile
from slackwater.config.regions import REGIONS
from slackwater.config.urdb import read_urdb
from slackwater.errors import InputError, suggest

INSTANCES_FILE = "instances.yaml"
_NO_PRICE = (
    "is required for an on-demand pool, which would otherwise count as free. "
    "Give its price, or an instance that has one, or write `purchase: reserved` if it is prepaid."
)


def load_fleet(path: Path | str, priced: bool = True) -> Fleet:
    """Read fleet.yaml. Raises `InputError` with the file, line and cause of each finding."""
    return fleet_in(Document(path), priced)


def fleet_in(document: Document, priced: bool = True) -> Fleet:
    """The fleet with its profiles, instances and tariff files inlined, so that a stored copy needs no other file."""
    _read_profiles(document)
    _read_instances(document)
    _read_tariffs(document)
    fleet = document.validate(Fleet)
    for site, settings in enumerate(fleet.sites):
        for index, pool in enumerate(settings.pools):
            if priced and pool.purchase == "on-demand" and not pool.usd_per_gpu_hour:
                raise InputError(document.describe(("sites", site, "pools", index, "usd_per_gpu_hour"), _NO_PRICE))
    faults = [(("endpoints", n, *at), cause) for n, one in enumerate(fleet.endpoints) for at, cause in one.faults()]
    if faults:
        raise InputError("\n".join(document.describe(at, cause) for at, cause in faults))
    return fleet


def _read_profiles(document: Document) -> None:
    for index, endpoint in _blocks(document.data, "endpoints"):
        if isinstance(endpoint.get("profile"), str):
            try:
                endpoint["profile"] = load_profile(document.path.parent / endpoint["profile"].strip())
            except InputError as error:
                raise InputError(document.describe(("endpoints", index, "profile"), str(error))) from None


def _read_instances(document: Document) -> None:
    named = [
        (("sites", site, "pools", index, "instance"), pool)
        for site, settings in _blocks(document.data, "sites")
        for index, pool in _blocks(settings, "pools")
        if isinstance(pool.get("instance"), str)
    ]
    path = document.path.with_name(INSTANCES_FILE)
    types = load_instances(path) if named else {}
    for at, pool in named:
        if (name := pool["instance"].strip()) not in types:
            cause = f"{name!r} is not in the catalogue or in {path}. {suggest(name, types)}"
            raise InputError(document.describe(at, cause))
        try:
            pool.update(_defaults(pool, types[name]) | pool)
        except InputError as error:
            raise InputError(document.describe(at, str(error))) from None


def _read_tariffs(document: Document) -> None:
    """A URDB file gives its feed the energy prices, and each metered site of its zone the other charges."""
    for index, feed in _blocks(document.data, "feeds"):
        options = feed.get("options")
        if feed.get("type") != "tariff" or not isinstance(options, dict) or not isinstance(options.get("urdb"), str):
            continue
        at, path = ("feeds", index, "options"), document.path.parent / options["urdb"].strip()
        for key in sorted(options.keys() & {"price_per_kwh", "periods", "usd_rate"}):
            raise InputError(document.describe((*at, key), "comes from the urdb file, in USD. Remove one of the two."))
        try:
            urdb = read_urdb(path)
            options.update(urdb.energy_prices())
            charges, fixed = urdb.demand_charges(), urdb.fixed_usd_per_month()
        except InputError as error:
            raise InputError(document.describe((*at, "urdb"), f"{path}: {error}")) from None
        clock = {key: options[key] for key in ("timezone", "holidays") if key in options}
        for number, site in _blocks(document.data, "sites"):
            if site.get("energy") == "metered" and _zone(site) == options.get("zone"):
                site.update(clock | {"demand_charges": charges, "fixed_usd_per_month": fixed} | site)
                if site.get("timezone") != clock.get("timezone", site.get("timezone")):
                    cause = f"must be that of its tariff, {clock['timezone']}."
                    raise InputError(document.describe(("sites", number, "timezone"), cause))


def _zone(site: dict[str, Any]) -> Any:
    grid = REGIONS.get(str(site.get("cloud_region")))
    return site.get("zone") or (grid and grid.zone)


def _blocks(data: Any, key: str) -> list[tuple[int, dict[str, Any]]]:
    """The blocks listed under a key. Anything of another shape is left for the model to report."""
    items = data.get(key) if isinstance(data, dict) else None
    return [
        (index, item) for index, item in enumerate(items if isinstance(items, list) else []) if isinstance(item, dict)
    ]


def _defaults(pool: dict[str, Any], instance: InstanceType) -> dict[str, Any]:
    """The keys that an instance fills in. With more `gpus_per_node` than it has GPUs, power and price are split."""
    try:
        per_node = max(TypeAdapter(int).validate_python(pool.get("gpus_per_node", instance.gpus)), 1)
    except ValidationError:
        per_node = instance.gpus
    if per_node > instance.gpus and not {"gpu", "gpu_memory_gb"} <= pool.keys():
        raise InputError(
            f"it has {instance.gpus} GPUs, so with gpus_per_node {per_node} this is a pool of shares. "
            "Give it a gpu name of its own, and the gpu_memory_gb of one share."
        )
    price = {}
    if pool.get("purchase") == "on-demand" and instance.usd_per_hour is not None:
        price = {"usd_per_gpu_hour": instance.usd_per_hour / per_node}
    return price | {
        "gpu": instance.gpu,
        "gpus_per_node": instance.gpus,
        "gpu_memory_gb": instance.gpu_memory_gb,
        "watts_per_gpu": instance.watts_per_gpu * min(instance.gpus / per_node, 1),
        "memory_gb_per_node": instance.memory_gb,
    }
