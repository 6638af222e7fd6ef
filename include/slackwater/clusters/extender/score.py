"""Which nodes a pod is kept off, and how the rest rank. No I/O."""

from collections.abc import Callable
from typing import Any

import numpy as np

from slackwater.clusters.extender.offers import HIGH, MEDIUM, Flags, Floats, NodeOffers, filled
from slackwater.clusters.extender.preferences import PodPreferences
from slackwater.kube.energy_signals import ScoringPolicy

MAX_SCORE = 10
_USUAL_WATTS = 500


def filter_reasons(offers: NodeOffers, preferences: PodPreferences) -> dict[int, str]:
    """The rows that are filtered out for this pod, each with the reason.

    The SLO counts only if some row is known to meet it, and stress only if that leaves a row.
    """
    limit = preferences.slo_ms or np.inf
    slow = (offers.latency_ms > limit) & (offers.latency_ms <= limit).any()
    stressed = (offers.stress == HIGH) & bool(preferences.tolerant)
    stressed &= not (slow | stressed).all()
    return dict.fromkeys(_rows(stressed), "its grid is under high stress") | {
        row: f"its latency of {offers.latency_ms[row]:g} ms is over the pod's SLO of {preferences.slo_ms:g} ms"
        for row in _rows(slow)
    }


def _rows(flags: Flags) -> list[int]:
    return list(np.flatnonzero(flags).tolist())


def merits(offers: NodeOffers, preferences: PodPreferences, gpus: float, scoring: ScoringPolicy) -> Floats:
    """Each row's merit: the SLO and resilience bonuses, minus weighted cost and carbon per inference."""
    cost, carbon = _relative_cost_and_carbon(offers, preferences, gpus, scoring)
    latency = _filled_by(np.max, offers.latency_ms, 0)
    headroom = np.maximum(1 - latency / preferences.slo_ms, -1) if preferences.slo_ms else 0
    weighted = scoring.latency_weight * headroom - scoring.cost_weight * cost - scoring.carbon_weight * carbon
    total = (scoring.latency_weight + scoring.cost_weight + scoring.carbon_weight) or 1
    risk = (offers.stress == HIGH) + 0.25 * (offers.stress == MEDIUM) + offers.spot * (0.5 + 0.5 * offers.spot_is_gone)
    # A pod with an SLO has more to lose with its node, and one that cannot be moved has most.
    risk_weight = 4 if preferences.tolerant is False else 2 if preferences.slo_ms else 1
    return np.asarray(weighted / total + scoring.resilience * risk_weight * (1 - risk))


def _relative_cost_and_carbon(
    offers: NodeOffers, preferences: PodPreferences, gpus: float, scoring: ScoringPolicy
) -> tuple[Floats, Floats]:
    """Cost and carbon per inference, as shares of the offers' mean at the usual power price and carbon intensity.

    What is unknown is filled in so that it never beats the best that is known.
    """
    usual_price, usual_carbon = scoring.usual_price_usd_per_mwh, scoring.usual_carbon_g_per_kwh
    price = _filled_by(lambda known: max(known.mean(), usual_price), offers.usd_per_mwh, usual_price)
    carbon = _filled_by(lambda known: max(known.mean(), usual_carbon), offers.g_per_kwh, usual_carbon)
    # A node in no pool most likely has no GPU, which is just what a pod that needs none should get.
    lean = np.max if gpus else np.min
    rent = _filled_by(np.max, offers.usd_per_gpu_hour, 0)
    rent = np.where(offers.spot, rent, _filled_by(lean, offers.usd_per_gpu_hour, 0))
    kw = _filled_by(lean, offers.watts, _USUAL_WATTS) * offers.pue / 1000
    speed = _filled_by(np.min, offers.speed, 1) if gpus else 1
    preemptions = _filled_by(np.max, offers.preemptions_per_hour, 0) * offers.spot
    lost = preemptions * scoring.lost_per_preemption_seconds / 3600
    moving = _move_usd(preferences, scoring) / (scoring.pod_lifetime_seconds / 3600) / (gpus or 1)

    billed_mw = kw / 1000 * offers.metered
    usual_usd = rent + billed_mw * usual_price
    usd = rent + billed_mw * price + lost * usual_usd + moving * offers.away
    grams = kw * carbon * (1 + lost)
    return usd / speed / ((usual_usd / speed).mean() or 1), grams / speed / (kw * usual_carbon / speed).mean()


def _move_usd(preferences: PodPreferences, scoring: ScoringPolicy) -> float:
    data_gb = {"small": scoring.small_data_gb, "large": scoring.large_data_gb}.get(preferences.data_gravity or "", 0)
    return scoring.migration_penalty_usd + data_gb * scoring.egress_usd_per_gb


def _filled_by(choose: Callable[[Floats], Any], values: Floats, otherwise: float) -> Floats:
    """Replace each NaN with `choose(known values)`, or with `otherwise` if none is known."""
    known = values[~np.isnan(values)]
    return filled(values, choose(known) if len(known) else otherwise)


def scores(merit: Floats, filtered: list[int]) -> list[int]:
    """Turn merits into scheduler scores. The best rows get 10, and filtered rows 0.

    The rest go half by merit and half by rank, so that one price spike does not make all other pools look alike.
    """
    allowed, points = np.delete(np.arange(len(merit)), filtered), np.zeros(len(merit), np.int64)
    levels, rank = np.unique(merit[allowed].round(9), return_inverse=True)
    share = ((levels - levels[0]) / (np.ptp(levels) or 1) + np.linspace(0, 1, len(levels))) / 2
    points[allowed] = np.append((MAX_SCORE - 1) * share[:-1], MAX_SCORE).astype(np.int64)[rank]
    return list(points.tolist())
