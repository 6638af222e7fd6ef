"""The pool in which an endpoint is cheapest per request and still meets its SLO."""

from dataclasses import dataclass

from slackwater.config import Fleet, Pool, Site
from slackwater.config.endpoints import Endpoint
from slackwater.endpoints.geography import users_rtt_ms
from slackwater.errors import InputError

USUAL_USD_PER_MWH = 60.0
"""Stands in for the power price where there is no signal, as when manifests are rendered."""


@dataclass(frozen=True, slots=True)
class PoolFit:
    """The size, cost and speed of one replica in one pool. Profile figures are None if there is no profile."""

    pool: Pool
    gpus: int
    kw: float
    """Power at the meter, so including the site's PUE."""
    instance_usd_per_hour: float
    """Its rent, which is 0 on GPUs that are paid for already."""
    energy_usd_per_hour: float
    requests_per_second: float | None = None
    tokens_per_second: float | None = None
    p95_ms: float | None = None
    """At the server, without the users' round trip."""
    warmup_seconds: float | None = None

    @property
    def usd_per_hour(self) -> float:
        return self.instance_usd_per_hour + self.energy_usd_per_hour


def has_spot(site: Site) -> bool:
    """Whether a pod in its cluster can get a spot notice."""
    return site.kubernetes_conn_id is not None and any(pool.purchase == "spot" for pool in site.pools)


def fit_in(endpoint: Endpoint, site: Site, pool: Pool, usd_per_mwh: float, spot_usd_per_gpu_hour: float = 0) -> PoolFit:
    measured = endpoint.profile.on(pool.gpu) if endpoint.profile else None
    gpus = measured.gpus if measured and endpoint.gpus else endpoint.gpus
    kw = gpus * ((measured and measured.watts_per_gpu) or pool.watts_per_gpu) * site.pue / 1000
    instance = gpus * (pool.rent_per_gpu_hour + (spot_usd_per_gpu_hour if pool.purchase == "spot" else 0))
    energy = kw * usd_per_mwh / 1000 if site.energy == "metered" else 0
    if measured is None:
        return PoolFit(pool, gpus, kw, instance, energy)
    speeds = measured.requests_per_second, measured.tokens_per_second
    return PoolFit(pool, gpus, kw, instance, energy, *speeds, measured.p95_ms, measured.warmup.total_seconds())


def choose_pool(fleet: Fleet, endpoint: Endpoint, site: Site, usd_per_mwh: float = USUAL_USD_PER_MWH) -> PoolFit:
    """The cheapest pool per request. Raises `InputError`, with each pool's reason, if none is suitable.

    A spot pool has no price of its own to compare, so it is taken only where it is named or nothing else serves.
    """
    rtt_ms = users_rtt_ms(fleet, endpoint, site) or 0
    named = endpoint.pools.get(site.name)
    fits = [fit_in(endpoint, site, pool, usd_per_mwh) for pool in site.pools if named in (None, pool.name)]
    causes = {fit.pool.name: _misfit(endpoint, site, fit, rtt_ms, named is not None) for fit in fits}
    if not (usable := [fit for fit in fits if causes[fit.pool.name] is None]):
        listed = "; ".join(f"{name} {cause}" for name, cause in causes.items())
        raise InputError(f"No pool of {site.name} can serve endpoint {endpoint.name}: {listed}.")
    by_request = all(fit.requests_per_second for fit in usable)

    def cost(fit: PoolFit) -> tuple[bool, float, float]:
        speed = (fit.requests_per_second if by_request else fit.tokens_per_second) or 1
        return fit.pool.purchase == "spot", fit.usd_per_hour / speed, fit.kw / speed

    return min(usable, key=cost)


def _misfit(endpoint: Endpoint, site: Site, fit: PoolFit, rtt_ms: float, named: bool) -> str | None:
    pool, profile = fit.pool, endpoint.profile
    if endpoint.critical and pool.purchase == "spot":
        return "is spot capacity, and the endpoint is critical"
    if fit.gpus > site.most_gpus(pool):
        return f"cannot give one replica {fit.gpus} GPUs"
    size_gb, room_gb = endpoint.model and endpoint.model.size_gb, fit.gpus * (pool.gpu_memory_gb or 0)
    if size_gb and 0 < room_gb <= size_gb:
        return f"gives one replica {room_gb:g} GB of GPU memory, and the model weighs {size_gb:g}"
    if profile is None:
        return None
    if pool.gpu_memory_gb and pool.gpu_memory_gb < profile.gpu_memory_gb:
        return f"has {pool.gpu_memory_gb:g} GB a GPU, and the model needs {profile.gpu_memory_gb:g}"
    if profile.memory_gb and pool.memory_gb_per_node and pool.memory_gb_per_node < profile.memory_gb:
        return f"has {pool.memory_gb_per_node:g} GB a node, and the model needs {profile.memory_gb:g}"
    if fit.p95_ms is None:
        return None if named or not profile.gpu_types else f"has {pool.gpu}, on which the profile has no figures"
    if fit.p95_ms + rtt_ms > endpoint.slo.p95_ms:
        return f"would take {fit.p95_ms + rtt_ms:.0f} ms at p95, over the SLO of {endpoint.slo.p95_ms:g} ms"
    return None
