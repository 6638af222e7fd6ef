"""A stand-in for a price feed, in the shape of Energy-Charts. Every price is generated."""

import time
from contextlib import contextmanager
from itertools import cycle

from testkit.http import Response, drip, hang
from tests.cluster.chaos.scenario import SITES

_STEP = 60
_TURN = 180
"""The sites take turns at being the cheaper one."""


class Prices:
    def __init__(self):
        self.cheapest_at = time.time()
        self._faults = {}
        self._lies = cycle([self._free_now, self._free_too_late, lambda *_: Response("<html>Sign in</html>")])
        self._hangs = cycle([lambda *_: hang, lambda *_: drip(b"HTTP/1.1 200 OK\r\n\r\n")])

    def feeds(self, url):
        """For fleet.yaml. With a connection each, the two share no rate limit."""
        options = {"bidding_zone": "DE-LU", "history": "1d", "usd_per_eur": 1, "ecb_url": f"{url}/rates"}
        return [
            {"name": site, "type": "energy_charts", "conn_id": f"prices_{site}", "every": "10s", "timeout": "45s"}
            | {"options": options | {"zone": site.upper(), "base_url": f"{url}/{site}"}}
            for site in SITES
        ]

    def __call__(self, request):
        site = request.path.split("/")[1]
        if site not in SITES:
            return Response(status=404)
        start, end = int(request.query["start"]), min(int(request.query["end"]), int(time.time()) + 4 * 3600)
        return self._faults.get(site, self._truth)(site, range(start, end, _STEP))

    @contextmanager
    def failing(self, site, lying):
        self._faults[site] = next(self._lies if lying else self._hangs)
        try:
            yield
        finally:
            del self._faults[site]

    def _price(self, site, at):
        minutes = min(abs(at + _STEP / 2 - self.cheapest_at) / 60, 30)
        return (20 + 20 * minutes) * (1 if SITES[at // _TURN % 2] == site else 1.05)

    def _truth(self, site, times):
        return _reply(times, lambda at: self._price(site, at))

    def _free_now(self, site, times):
        """Calls every waiting job to one site at once."""
        return _reply(times, lambda at: -400 if -_STEP < at - time.time() < 180 else self._price(site, at))

    def _free_too_late(self, site, times):
        """Tempts every job to wait beyond its deadline."""
        return _reply(times, lambda at: -400 if at > self.cheapest_at + 900 else 3 * self._price(site, at))


def _reply(times, price):
    return Response({"unix_seconds": list(times), "price": [price(at) for at in times]})
