"""Stand-ins for the sources of power readings, written from their contracts. Every value is generated."""

import json
from base64 import b64encode
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from testkit.http import Response

LOGIN, SECRET = "someone", "pa55/w0rd+&=x"
MINUTE = timedelta(minutes=1)


@dataclass
class Card:
    """One series. A shared card has several with the same `uuid`."""

    uuid: str
    watts: object
    """A value, or a function from a time to one. None is no reading."""
    load: float | None = 90
    labels: dict = field(default_factory=dict)

    def at(self, moment):
        return self.watts(moment) if callable(self.watts) else self.watts


def held_by(pod, **labels):
    """As the exporter's chart has it scraped."""
    return {"pod": "exporter", "namespace": "gpu", "exported_pod": pod, "exported_namespace": "batch", **labels}


@dataclass(kw_only=True)
class PowerServices:
    """A part of `Services`."""

    cards: list = field(default_factory=lambda: [Card("a", 300), Card("b", 500), Card("idle", 60, load=0)])
    read_until: datetime | None = None
    """Later readings have not arrived. Default: the time of the first request."""

    def _times(self, first, last, step):
        self.read_until = self.read_until or self.now
        count = 0 if self.empty else (min(last, self.read_until) - first) // step + 1
        return [first + n * step for n in range(count)]

    def dcgm(self, request, route):
        basic = f"Basic {b64encode(f'{LOGIN}:{SECRET}'.encode()).decode()}"
        if route != "api/v1/query_range" or request.headers["Authorization"] not in (None, basic, f"Bearer {SECRET}"):
            return Response("Unauthorized", 401)
        query = request.query["query"]
        first, last = (datetime.fromtimestamp(int(request.query[edge]), UTC) for edge in ("start", "end"))
        times, rows = self._times(first, last, timedelta(seconds=int(request.query["step"]))), []
        for card in [] if "sensor_state" in query else self.cards:
            load = card.load and (card.load / 100 if "ratio" in query else card.load)
            values = [(at, load if "util" in query.lower() else card.at(at)) for at in times]
            if values := [[at.timestamp(), str(value)] for at, value in values if value is not None]:
                labels = {"UUID": card.uuid} if "DCGM" in query else {"uuid": card.uuid, "node": "node"}
                rows.append({"metric": labels | card.labels, "values": values})
        return Response({"status": "success", "data": {"resultType": "matrix", "result": rows}})

    agent = dcgm

    def cloudwatch(self, request, route):
        if f"Credential={LOGIN}/" not in request.headers["Authorization"]:
            return Response({"__type": "InvalidClientTokenId", "message": "No"}, 403)
        asked = json.loads(request.body)
        page = int(asked.get("NextToken", 0))
        if request.headers["X-Amz-Target"].endswith("ListMetrics"):
            listed = [{"Dimensions": [{"Name": "index", "Value": card.uuid}]} for card in self.cards]
            more = {"NextToken": str(page + 2)} if listed[page + 2 :] else {}
            return Response({"Metrics": listed[page : page + 2]} | more)
        first, end = (datetime.fromtimestamp(asked[edge], UTC) for edge in ("StartTime", "EndTime"))
        times, rows = [at - MINUTE for at in self._times(first + MINUTE, end, MINUTE)][::-1], []
        more = {"NextToken": str(page + self.page)} if times[page + self.page :] else {}
        times = times[page : page + self.page]
        for query in asked["MetricDataQueries"]:
            metric = query["MetricStat"]["Metric"]
            (card,) = (card for card in self.cards if card.uuid == metric["Dimensions"][0]["Value"])
            values = {at.timestamp(): card.at(at) if "power" in metric["MetricName"] else card.load for at in times}
            values = {at: value for at, value in values.items() if value is not None}
            row = {"Id": query["Id"], "Timestamps": list(values), "Values": list(values.values())}
            rows.append(row | {"StatusCode": "PartialData" if more else "Complete"})
        return Response({"MetricDataResults": rows} | more)

    def azure_monitor(self, request, route):
        if not self.signed_in(request):
            return Response({"error": {"code": "ExpiredAuthenticationToken", "message": "Expired"}}, 401)
        first, end = map(datetime.fromisoformat, request.query["timespan"].split("/"))
        times = [at - MINUTE for at in self._times(first + MINUTE, end, MINUTE)]

        def series(name, card):
            values = ((at, card.at(at) if "power" in name else card.load) for at in times)
            data = [{"timeStamp": at.isoformat()} | ({} if v is None else {"average": v}) for at, v in values]
            return {"metadatavalues": [{"name": {"value": "uuid"}, "value": card.uuid}], "data": data}

        cards = self.cards[: int(request.query.get("top", 10))]
        metrics = [
            {"name": {"value": name}, "errorCode": "Success", "timeseries": [series(name, card) for card in cards]}
            for name in request.query["metricnames"].split(",")
        ]
        return Response({"interval": "PT1M", "value": metrics})
