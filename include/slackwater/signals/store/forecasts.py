"""Stored forecasts, ours and vendors', and the fitted models behind ours."""

import json
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np
import pandas as pd
from sqlalchemy import bindparam, delete, func, select

from slackwater.common.times import to_epoch
from slackwater.errors import InputError
from slackwater.forecast import Model
from slackwater.signals.curve import Curve, epoch_seconds
from slackwater.signals.kinds import SPOT_AVAILABLE, SeriesKey
from slackwater.signals.outlook import SeriesOutlook
from slackwater.signals.store.series import curve_of, of_series
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema import forecast_models, forecasts

OWN = "slackwater"
"""The `source` of our own forecasts."""
KEPT = timedelta(days=7)
"""How long each hour's last forecast is kept, to be scored against what happened."""

# Every admission runs these for each series, and building a statement takes longer than running it.
_f = forecasts.c
_SERIES = (_f.zone == bindparam("zone"), _f.signal == bindparam("signal"))
_ISSUE = select(_f.starts_at, _f.ends_at, _f.mean).where(
    *_SERIES, _f.source == bindparam("source"), _f.issued_at == bindparam("issued")
)
# Seeks from source to source; a GROUP BY would read a week of rows.
_NEXT_SOURCE = (
    select(func.min(_f.source)).where(*_SERIES, _f.source > bindparam("after")).correlate(None).scalar_subquery()
)
_LATEST = select(func.max(_f.issued_at)).where(*_SERIES, _f.source == _NEXT_SOURCE, _f.issued_at <= bindparam("now"))
_NEXT_ISSUE = select(_NEXT_SOURCE, _LATEST.scalar_subquery())


def save_forecast(tx: Transaction, key: SeriesKey, source: str, now: datetime, frame: pd.DataFrame) -> None:
    """Store a frame of start, end, mean and, where there are any, p10, p50 and p90."""
    c, issued = forecasts.c, to_epoch(now)
    superseded = (c.issued_at >= issued - issued % 3600) | (c.issued_at < to_epoch(now - KEPT))
    tx.execute(delete(forecasts).where(of_series(forecasts, key), c.source == source, superseded))
    rows = frame[[name for name in ("mean", "p10", "p50", "p90") if name in frame]].assign(
        starts_at=epoch_seconds(frame["start"]), ends_at=epoch_seconds(frame["end"])
    )
    rows = rows.assign(zone=key.zone, signal=key.signal, source=source, issued_at=issued)
    upsert(tx, forecasts, rows.to_dict("records"))  # type: ignore[arg-type]


def has_forecast(tx: Transaction, key: SeriesKey, sources: Collection[str], since: datetime) -> bool:
    """Whether one of `sources` has issued a forecast of the series after `since`."""
    recent = (_f.source.in_(sources), _f.issued_at > to_epoch(since))
    return tx.scalar(select(_f.source).where(of_series(forecasts, key), *recent).limit(1)) is not None


def save_outlook(tx: Transaction, key: SeriesKey, now: datetime, outlook: SeriesOutlook) -> None:
    save_forecast(tx, key, OWN, now, outlook.frame)
    model = outlook.model
    row = {"issued_at": now, "method": model.method, "fallback": model.fallback, "typical": outlook.typical}
    upsert(tx, forecast_models, [key._asdict() | row | {"model": model.to_json()}])


def load_model(tx: Transaction, key: SeriesKey) -> Model | None:
    """None if there is none, or if this release cannot read it: it is then simply fitted again."""
    text = tx.scalar(select(forecast_models.c.model).where(of_series(forecast_models, key)))
    try:
        return None if text is None else Model.from_json(text)
    except InputError:
        return None


def save_spells(tx: Transaction, market: str, now: datetime, spells: Curve) -> None:
    """Keep when a spot market was up and down, in the place of a model of its availability."""
    text = json.dumps({"version": 1, "spells": np.array(spells.intervals(), np.int64).tolist()}, separators=(",", ":"))
    row = {"zone": market, "signal": SPOT_AVAILABLE, "issued_at": now, "method": "spells", "model": text}
    upsert(tx, forecast_models, [row | {"fallback": None, "typical": None}])


def load_spells(tx: Transaction, now: datetime) -> dict[str, Curve]:
    """Each spot market's up and down periods, except those over a week old or unreadable by this release."""
    c, found = forecast_models.c, {}
    query = select(c.zone, c.model).where(c.signal == SPOT_AVAILABLE, c.issued_at >= now - KEPT)
    for market, text in tx.execute(query):
        with suppress(ValueError, TypeError, KeyError):
            found[market] = _spells(text)
    return found


@lru_cache(maxsize=256)
def _spells(text: str) -> Curve:
    """Cached so that the same text gives the same object, on which the planner's own cache is keyed."""
    return Curve.from_intervals(*json.loads(text)["spells"])


def typical_values(tx: Transaction) -> dict[SeriesKey, float]:
    c = forecast_models.c
    rows = tx.execute(select(c.zone, c.signal, c.typical).where(c.typical.is_not(None)))
    return {SeriesKey(zone, signal): typical for zone, signal, typical in rows}


def forecast_curve(tx: Transaction, key: SeriesKey, now: datetime, stale_after: timedelta) -> Curve:
    """The latest forecast: a vendor's while it is fresh, and ours beyond it."""
    issues, source = [], ""
    while True:
        source, issued = tx.execute(_NEXT_ISSUE, key._asdict() | {"after": source, "now": to_epoch(now)}).one()
        if source is None:
            break
        if issued is not None and (source == OWN or issued >= to_epoch(now - stale_after)):
            issues.append((source != OWN, issued, source))
    asked = (key._asdict() | {"source": source, "issued": issued} for _, issued, source in sorted(issues))
    return curve_of([row for one in asked for row in tx.execute(_ISSUE, one).all()])
