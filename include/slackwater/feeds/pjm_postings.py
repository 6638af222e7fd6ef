"""Grid stress from PJM's emergency postings, which need no key."""

import re
from datetime import datetime, timedelta
from xml.etree.ElementTree import Element

from slackwater.common.fields import Section, Text
from slackwater.feeds.base import Feed, Fetch, Harvest, Url
from slackwater.feeds.http import Service
from slackwater.feeds.parsing import DAY, instant
from slackwater.signals.events import MAX_REASON, GridEvent, Stress

_SHORTAGE = re.compile(
    r"capacity emergency|max(imum)? gen|load (management|mgmt|dump|shed)|voltage reduction|primary reserve"
    r"|deploy all resources|non-?essential|\bEEA",
    re.IGNORECASE,
)
"""Postings about too little power. Most are about weather, surplus or single lines, and are no call to cut load."""
_LEVELS: dict[str, Stress] = {"alert": "medium", "warning": "medium", "action": "high"}
_LOOKBACK = 7 * DAY


class PjmPostingsOptions(Section):
    zone: Text
    regions: tuple[Text, ...] = ()
    """PJM's names for where the sites are, such as DOM. Postings for all of PJM always count."""
    base_url: Url = "https://emergencyprocedures.pjm.com/ep/rest/public"


class PjmPostingsFeed(Feed[PjmPostingsOptions]):
    options_model = PjmPostingsOptions
    service = Service("PJM's postings")

    @property
    def every(self) -> timedelta:
        return timedelta(minutes=5)

    def fetch(self, request: Fetch) -> Harvest:
        now = request.now
        query = {"start": f"{now - _LOOKBACK:%m-%d-%Y}", "stop": f"{now + DAY:%m-%d-%Y}"}
        reply = request.http.get(f"{self.options.base_url}/posting", query)
        if (root := reply.xml()).tag != "EmergencyProcedures":
            raise reply.unexpected("postings")
        events = [event for posting in root.iter("EmergencyMessage") if (event := self._event(posting, request))]
        watching = GridEvent(
            id="watching", zone=self.options.zone, start=now, end=now + request.holds_for, stress="low", reason="PJM"
        )
        return Harvest(events=[watching, *events])

    def _event(self, posting: Element, request: Fetch) -> GridEvent | None:
        kind, stress = _text(posting, "messageType"), _LEVELS.get(_text(posting, "priority").lower())
        places = {(name.text or "").strip().upper() for name in posting.iterfind("Region/regionName")}
        here = not places or places & {"PJM-RTO", *map(str.upper, self.options.regions)}
        if not (here and stress and _SHORTAGE.search(kind)) or _text(posting, "pjmDrill").lower() == "true":
            return None
        # An alert is posted, and takes effect, a day or more before the hours that it applies to.
        start = (_times(posting, "applicableStartTime", "effectiveStartTime", "postedTimestamp") or [request.now])[0]
        ends = _times(posting, "applicableEndTime", "effectiveEndTime", "canceledTimestamp")
        end = min(ends, default=max(start, request.now) + request.holds_for)
        if end <= start:
            return None
        reason, name = f"PJM: {kind}"[:MAX_REASON], _text(posting, "messageId")
        return GridEvent(id=name, zone=self.options.zone, start=start, end=end, stress=stress, reason=reason)


def _text(posting: Element, name: str) -> str:
    return posting.findtext(name, "").strip()


def _times(posting: Element, *names: str) -> list[datetime]:
    return [instant(text) for name in names if (text := _text(posting, name))]
