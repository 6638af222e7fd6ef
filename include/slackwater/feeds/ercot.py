"""Settlement point prices from ERCOT's public API."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from itertools import count
from typing import Any, Literal
from zoneinfo import ZoneInfo

from slackwater.common.fields import Text
from slackwater.feeds.base import Fetch, Harvest, Point, Url
from slackwater.feeds.http import Service, Token
from slackwater.feeds.markets import MarketFeed, MarketOptions
from slackwater.feeds.parsing import HOUR, market_days, number, within
from slackwater.signals.kinds import PRICE, SeriesKey

US_ONLY = "ERCOT may refuse callers outside the United States."
_CLOCK = ZoneInfo("America/Chicago")
_CLIENT_ID = "fec253ea-0d06-4272-a5e6-b478baeecd70"
"""Public, and the same for every account."""
_REPORTS = {"day-ahead": "np4-190-cd/dam_stlmnt_pnt_prices", "real-time": "np6-905-cd/spp_node_zone_hub"}
_QUARTER = HOUR / 4


class ErcotOptions(MarketOptions):
    market: Literal["day-ahead", "real-time"] = "day-ahead"
    node: Text | None = None
    """The settlement point, such as LZ_NORTH or HB_HOUSTON."""
    base_url: Url = "https://api.ercot.com/api/public-reports"
    token_url: Url = "https://ercotb2c.b2clogin.com/ercotb2c.onmicrosoft.com/B2C_1_PUBAPI-ROPC-FLOW/oauth2/v2.0/token"


class ErcotFeed(MarketFeed[ErcotOptions]):
    options_model = ErcotOptions
    market_clock = _CLOCK
    needs = ("login", "password", "api_key")
    service = Service(
        "ERCOT",
        gap_seconds=2.1,
        hints={
            400: "Check the connection's user name and password, and the node.",
            401: "Check the connection's subscription key, user name and password.",
            403: US_ONLY,
        },
    )

    def fetch(self, request: Fetch) -> Harvest:
        zone = self.options.zone
        node = self.options.node or request.of_region(zone, "node", "node")
        start, end = market_days(request.since(self.options.history), request.now, _CLOCK)
        days = [moment.astimezone(_CLOCK).date().isoformat() for moment in (start, end - HOUR)]
        query = {"deliveryDateFrom": days[0], "deliveryDateTo": days[1], "settlementPoint": node, "size": 10_000}
        points = [
            self._point(row)
            for row in self._rows(request, query)
            # A load zone comes twice in real time: as it is settled, and weighted by energy.
            if row["settlementPoint"].upper() == node.upper() and not row.get("settlementPointType", "").endswith("EW")
        ]
        return Harvest({SeriesKey(zone, PRICE): within(points, start, end)})

    def _rows(self, request: Fetch, query: dict[str, Any]) -> Iterator[dict[str, Any]]:
        url = f"{self.options.base_url}/{_REPORTS[self.options.market]}"
        headers = {"Ocp-Apim-Subscription-Key": request.credentials.part("api_key").strip()}
        token = Token(lambda: self._login(request), lasts_seconds=55 * 60)
        for page in count(1):
            reply = request.http.get(url, query | {"page": page}, headers=headers, token=token)
            found = reply.json("fields", "data", "_meta")
            names = [field["name"] for field in found["fields"]]
            yield from (dict(zip(names, row, strict=True)) for row in found["data"])
            if page >= found["_meta"]["totalPages"]:
                return

    def _login(self, request: Fetch) -> str:
        form = {"grant_type": "password", "response_type": "id_token", "client_id": _CLIENT_ID}
        form |= {"username": request.credentials.login, "password": request.credentials.password}
        form |= {"scope": f"openid {_CLIENT_ID} offline_access"}
        return request.http.request("POST", self.options.token_url, data=form).token("id_token")

    def _point(self, row: dict[str, Any]) -> Point:
        """ERCOT numbers hours by their end. Its flag marks the second pass of autumn's repeated hour."""
        ending = int(str(row["hourEnding" if self.day_ahead else "deliveryHour"]).partition(":")[0])
        minute = 0 if self.day_ahead else 15 * (int(row["deliveryInterval"]) - 1)
        again = str(row["DSTFlag"]).lower() in ("true", "y")
        wall = time(ending - 1, minute, fold=int(again))
        start = datetime.combine(date.fromisoformat(row["deliveryDate"][:10]), wall, _CLOCK).astimezone(UTC)
        return Point(start, start + (HOUR if self.day_ahead else _QUARTER), number(row["settlementPointPrice"]))
