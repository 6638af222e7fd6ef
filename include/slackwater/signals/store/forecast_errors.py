"""How far the stored forecasts were from what then happened."""

from dataclasses import asdict, dataclass
from datetime import datetime

import numpy as np
import pandas as pd
from sqlalchemy import delete, select

from slackwater.common.times import to_epoch
from slackwater.signals.curve import Curve
from slackwater.signals.kinds import SeriesKey
from slackwater.signals.store.series import of_series
from slackwater.store import Transaction
from slackwater.store.database import upsert
from slackwater.store.schema import forecast_errors, forecasts

LEAD_HOURS = (1, 6, 24, 72, 168)
"""Upper bounds of the lead-time buckets in which errors are scored."""


@dataclass(frozen=True)
class ForecastAccuracy:
    source: str
    lead_hours: int
    scored_at: datetime
    points: int
    mean_absolute_error: float
    coverage: float | None
    """The share of values between p10 and p90."""


def score_forecasts(tx: Transaction, key: SeriesKey, known: Curve, now: datetime) -> None:
    """Score every stored forecast of the series against `known`, and replace its stored errors."""
    c = forecasts.c
    columns = (c.source, c.issued_at, c.starts_at, c.ends_at, c.mean, c.p10, c.p50, c.p90)
    query = select(*columns).where(of_series(forecasts, key), c.starts_at < to_epoch(known.end or now))
    rows = pd.DataFrame([tuple(row) for row in tx.execute(query)], columns=[column.name for column in columns])
    rows = rows.astype(dict.fromkeys(rows.columns[1:], float))
    actual = known.at(((rows["starts_at"] + rows["ends_at"]) / 2).to_numpy())
    lead = np.searchsorted(LEAD_HOURS[:-1], ((rows["starts_at"] - rows["issued_at"]) / 3600).to_numpy(), side="right")
    scored = rows.assign(
        lead=np.array(LEAD_HOURS)[lead],
        error=(rows["p50"].fillna(rows["mean"]) - actual).abs(),
        inside=((rows["p10"] <= actual) & (actual <= rows["p90"])).astype(float).where(rows["p10"].notna()),
    ).dropna(subset="error")
    errors = [
        ForecastAccuracy(str(source), int(str(hours)), now, len(group), float(group["error"].mean()), _share(group))
        for (source, hours), group in scored.groupby(["source", "lead"])
    ]
    tx.execute(delete(forecast_errors).where(of_series(forecast_errors, key)))
    upsert(tx, forecast_errors, [key._asdict() | asdict(error) for error in errors])


def _share(group: pd.DataFrame) -> float | None:
    return float(group["inside"].mean()) if group["inside"].notna().any() else None


def errors_of(tx: Transaction, key: SeriesKey) -> list[ForecastAccuracy]:
    c = forecast_errors.c
    query = select(c.source, c.lead_hours, c.scored_at, c.points, c.mean_absolute_error, c.coverage)
    rows = tx.execute(query.where(of_series(forecast_errors, key)).order_by(c.source, c.lead_hours))
    return [ForecastAccuracy(*row) for row in rows]
