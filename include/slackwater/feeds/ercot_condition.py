"""Grid stress from the emergency level on ERCOT's dashboard, which needs no key and has no published contract."""

from datetime import timedelta

from slackwater.common.fields import Section, Text
from slackwater.common.times import format_instant, from_epoch
from slackwater.feeds.base import Feed, Fetch, Harvest, Url
from slackwater.feeds.ercot import US_ONLY
from slackwater.feeds.http import FeedError, Service
from slackwater.signals.events import MAX_REASON, GridEvent, Stress


class ErcotConditionOptions(Section):
    zone: Text
    base_url: Url = "https://www.ercot.com/api/1/services/read/dashboards"


class ErcotConditionFeed(Feed[ErcotConditionOptions]):
    options_model = ErcotConditionOptions
    service = Service("ERCOT's dashboard", hints={403: US_ONLY})

    @property
    def every(self) -> timedelta:
        return timedelta(minutes=5)

    def fetch(self, request: Fetch) -> Harvest:
        reply = request.http.get(f"{self.options.base_url}/daily-prc.json")
        found = reply.json("current_condition")["current_condition"]
        read_at = min(from_epoch(float(found["datetime"])), request.now)
        if read_at + request.holds_for <= request.now:
            raise FeedError(f"ERCOT's dashboard has not been updated since {format_instant(read_at)}.")
        level, state = int(found.get("eea_level") or 0), found["state"].strip().lower()
        stress: Stress = "high" if level else "low" if state == "normal" else "medium"
        reason = f"ERCOT: energy emergency alert {level}" if level else f"ERCOT: {found.get('title') or state}"
        event = GridEvent(
            id="condition",
            zone=self.options.zone,
            start=read_at,
            end=read_at + request.holds_for,
            stress=stress,
            reason=reason[:MAX_REASON],
        )
        return Harvest(events=[event])
