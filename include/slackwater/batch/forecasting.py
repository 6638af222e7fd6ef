"""Keep a current forecast in the store for each series that the planner reads."""

import logging
from datetime import datetime, timedelta

from slackwater.batch.ledger.configuration import Configuration
from slackwater.billing.rates import series_of
from slackwater.errors import SlackwaterError, StoreUnavailableError
from slackwater.planner.spot.markets import REMEMBERED, spells
from slackwater.signals.kinds import SPOT_AVAILABLE, SeriesKey
from slackwater.signals.outlook import HISTORY, refresh
from slackwater.signals.store.forecast_errors import errors_of, score_forecasts
from slackwater.signals.store.forecasts import load_model, save_outlook, save_spells
from slackwater.signals.store.series import covariate_curves, known_curve
from slackwater.store import Database

log = logging.getLogger(__name__)
_SCORE_EVERY = timedelta(hours=1)


def refresh_forecasts(store: Database, config: Configuration, now: datetime) -> list[SeriesKey]:
    """Return the series that were forecast. One that fails holds up no other, and is raised at the end."""
    done, failed = [], []
    for key in series_of(config.fleet, config.policy):
        try:
            if key.signal == SPOT_AVAILABLE:
                _summarise(store, key, now)
            elif _refresh(store, key, now):
                done.append(key)
        except StoreUnavailableError:
            raise
        except Exception:
            log.exception("%s could not be forecast.", key)
            failed.append(str(key))
    if failed:
        raise SlackwaterError(f"These series could not be forecast: {', '.join(failed)}. The log has the causes.")
    return done


def _summarise(store: Database, key: SeriesKey, now: datetime) -> None:
    with store.read() as tx:
        found = spells(known_curve(tx, key, now - REMEMBERED, now), now)
    if len(found.values):
        with store.write() as tx:
            save_spells(tx, key.zone, now, found)


def _refresh(store: Database, key: SeriesKey, now: datetime) -> bool:
    with store.read() as tx:
        known, model = known_curve(tx, key, now - HISTORY, now), load_model(tx, key)
        covariates, errors = covariate_curves(tx, key, now - HISTORY, now), errors_of(tx, key)
    if known.end is None:
        log.warning("%s has no values. Set up a feed for it, or import a file.", key)
        return False
    outlook = refresh(known, covariates, model, now)
    with store.write() as tx:
        if not errors or now - errors[0].scored_at >= _SCORE_EVERY:
            score_forecasts(tx, key, known, now)
        save_outlook(tx, key, now, outlook)
    fallback = f" (fallback: {outlook.model.fallback})" if outlook.model.fallback else ""
    helped = f", with {' and '.join(used)}" if (used := outlook.forecast.covariates) else ""
    log.info("%s: forecast by %s%s%s.", key, outlook.model.method, helped, fallback)
    return True
