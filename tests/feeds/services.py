"""Stand-ins for the sources, written from their published contracts. Every value is generated."""

import io
import json
import zipfile
from base64 import b64encode
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from uuid import uuid4
from zoneinfo import ZoneInfo

from testkit.http import Response
from tests.signals.power.services import LOGIN, SECRET, PowerServices

SUBSCRIPTION = "subscr1ption-k3y"
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
CHICAGO, BRUSSELS = ZoneInfo("America/Chicago"), ZoneInfo("Europe/Brussels")
USD_PER_EUR = 1.25


def truth(moment):
    """Differs between any two nearby intervals, so that a shift in time cannot go unseen."""
    return 10.0 + int(moment.timestamp()) // 300 % 997


def steps(start, end, step):
    first = datetime.fromtimestamp(start.timestamp() // step.total_seconds() * step.total_seconds(), UTC)
    return [first + n * step for n in range(-((first - end) // step))]


def midnight(day, clock):
    return datetime.combine(day, time(), clock).astimezone(UTC)


def utc(text, form):
    return datetime.strptime(f"{text} +0000", f"{form} %z")


def zipped(name, text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, text)
    return buffer.getvalue()


def element(tag, **children):
    return f"<{tag}>{''.join(f'<{k}>{v}</{k}>' for k, v in children.items() if v is not None)}</{tag}>"


def caiso_error(code):
    report = f"<m:ERROR><m:ERR_CODE>{code}</m:ERR_CODE><m:ERR_DESC>Trouble</m:ERR_DESC></m:ERROR>"
    return Response(zipped("INVALID_REQUEST.xml", f'<m:OASISReport xmlns:m="urn:oasis">{report}</m:OASISReport>'))


def acknowledgement(text, status=200):
    reason = element("Reason", code=999, text=text)
    return Response(
        f'<Acknowledgement_MarketDocument xmlns="urn:a:7:0">{reason}</Acknowledgement_MarketDocument>', status
    )


def entsoe_series(start, end, minutes, prices, curve="A03", auction=None, currency="EUR"):
    points = "".join(element("Point", position=at, **{"price.amount": price}) for at, price in prices.items())
    span = element("timeInterval", start=f"{start:%Y-%m-%dT%H:%MZ}", end=f"{end:%Y-%m-%dT%H:%MZ}")
    about = {"currency_Unit.name": currency, "price_Measure_Unit.name": "MWH", "curveType": curve}
    about["classificationSequence_AttributeInstanceComponent.position"] = auction
    return element("TimeSeries", **about, Period=f"{span}<resolution>PT{minutes}M</resolution>{points}")


def entsoe_document(*series):
    return Response(f'<Publication_MarketDocument xmlns="urn:p:7:3">{"".join(series)}</Publication_MarketDocument>')


@dataclass
class Services(PowerServices):
    """All on one server, each under its type's name."""

    now: datetime
    empty: bool = False
    fault: object = None
    """Sees each request for data first, and may answer it."""
    tokens: dict = field(default_factory=dict)
    """Each service's one valid token."""
    plan: tuple = ("history", "past-range", "forecast")
    condition: dict = field(default_factory=dict)
    postings: list = field(default_factory=list)
    events: list = field(default_factory=list)
    programs: list = field(default_factory=list)
    vens: list = field(default_factory=list)
    resources: list = field(default_factory=list)
    openadr_version: str = "3.1"
    skus: list = field(default_factory=list)
    """More of Google's, each as its description, usage type, dollars and nanodollars."""
    quotas: dict = field(default_factory=dict)
    """More of AWS's, by code."""
    rate: object = lambda day: USD_PER_EUR
    spot_quota: float = 96
    score: int = 7
    page: int = 40
    weather_shift: float = 0

    def __call__(self, request):
        name, _, route = request.path.strip("/").partition("/")
        if route.endswith(("login", "token")):
            return self.login(name, request)
        if self.fault and name != "rates" and (answer := self.fault(request)):
            return answer
        return getattr(self, name)(request, route)

    def steps(self, start, end, step):
        return [] if self.empty else steps(start, end, step)

    def login(self, name, request):
        form = request.form
        valid = {
            "ercot": (form.get("grant_type"), form.get("username"), form.get("password"))
            == ("password", LOGIN, SECRET),
            "openadr": form == {"grant_type": "client_credentials", "client_id": LOGIN, "client_secret": SECRET},
            "watttime": request.headers["Authorization"] == f"Basic {b64encode(f'{LOGIN}:{SECRET}'.encode()).decode()}",
        }
        valid["azure_monitor"] = {"client_id": LOGIN, "client_secret": SECRET}.items() <= form.items()
        if not valid[name]:
            return Response({"error": f"refused {request.body} {request.headers['Authorization']}"}, 401)
        self.tokens[name] = f"t0ken-{uuid4().hex}"
        return Response({{"ercot": "id_token", "watttime": "token"}.get(name, "access_token"): self.tokens[name]})

    def signed_in(self, request):
        return request.headers["Authorization"] == f"Bearer {self.tokens.get(request.path.split('/')[1])}"

    def ercot(self, request, route):
        if not self.signed_in(request) or request.headers["Ocp-Apim-Subscription-Key"] != SUBSCRIPTION:
            return Response({"statusCode": 401, "message": "Access denied"}, 401)
        query, ahead = request.query, route == "np4-190-cd/dam_stlmnt_pnt_prices"
        first, last = (date.fromisoformat(query[f"deliveryDate{edge}"]) for edge in ("From", "To"))
        end, rows = midnight(last + DAY, CHICAGO), []
        for at in self.steps(
            midnight(first, CHICAGO), end if ahead else self.now - HOUR / 4, HOUR / (1 if ahead else 4)
        ):
            wall = at.astimezone(CHICAGO)
            row = {"deliveryDate": f"{wall:%F}", "settlementPoint": query["settlementPoint"], "DSTFlag": wall.fold == 1}
            row["settlementPointPrice"] = truth(at)
            if ahead:
                rows.append(row | {"hourEnding": f"{wall.hour + 1:02}:00"})
            else:
                row |= {"deliveryHour": wall.hour + 1, "deliveryInterval": wall.minute // 15 + 1}
                rows += [
                    row | {"settlementPointType": "LZ"},
                    row | {"settlementPointType": "LZEW", "settlementPointPrice": 1},
                ]
        size, page = self.page * (1 if ahead else 8), int(query["page"])
        meta = {"totalRecords": len(rows), "totalPages": -(-len(rows) // size), "currentPage": page}
        data = [list(row.values()) for row in rows[(page - 1) * size : page * size]]
        return Response({"_meta": meta, "fields": [{"name": name} for name in (rows or [{}])[0]], "data": data})

    def caiso(self, request, route):
        query = request.query
        column, step = {"DAM": ("MW", HOUR), "RTPD": ("PRC", HOUR / 4), "RTM": ("VALUE", HOUR / 12)}[
            query["market_run_id"]
        ]
        start, end = (utc(query[f"{edge}datetime"], "%Y%m%dT%H:%M-0000") for edge in ("start", "end"))
        if end - start > 31 * DAY or self.empty:
            return caiso_error(1000 if self.empty else 1004)
        lines = [
            f"{at:%FT%T}-00:00,{at + step:%FT%T}-00:00,{query['node']},{kind},{truth(at) if kind == 'LMP' else 1}"
            for kind in ("LMP", "MCC")
            for at in reversed(steps(start, end if step == HOUR else self.now - step, step))
        ]
        header = f"INTERVALSTARTTIME_GMT,INTERVALENDTIME_GMT,NODE,LMP_TYPE,{column}"
        return Response(zipped("prices.csv", "\n".join([header, *lines])))

    def pjm(self, request, route):
        if request.headers["Ocp-Apim-Subscription-Key"] != SECRET:
            return Response({"statusCode": 401}, 401)
        query, ahead = request.query, route == "da_hrl_lmps"
        if ("row_is_current" in query) != ahead:
            return Response({"errors": [{"field": "row_is_current"}]}, 400)
        start, end = (utc(text, "%m/%d/%Y %H:%M") for text in query["datetime_beginning_utc"].split("to"))
        column, node = "total_lmp_da" if ahead else "total_lmp_rt", int(query["pnode_id"])
        times = self.steps(start, end + MINUTE, HOUR) if ahead else self.steps(start, self.now, HOUR / 12)
        rows = [{"datetime_beginning_utc": f"{at:%FT%T}", "pnode_id": node, column: truth(at)} for at in times]
        return Response(
            {"items": rows[int(query["startRow"]) - 1 :][: self.page * (1 if ahead else 12)], "totalRows": len(rows)}
        )

    def entsoe(self, request, route):
        if (query := request.query)["securityToken"] != SECRET:
            return Response("<html><body>Unauthorized</body></html>", 401)
        start, end = (utc(query[f"period{edge}"], "%Y%m%d%H%M") for edge in ("Start", "End"))
        days = sorted({at.astimezone(BRUSSELS).date() for at in self.steps(start, end, HOUR)})
        series = []
        for day in days[int(query["offset"]) :][:100]:
            span = (midnight(day, BRUSSELS), midnight(day + DAY, BRUSSELS))
            series.append(entsoe_series(*span, 15, dict(enumerate(map(truth, steps(*span, HOUR / 4)), 1))))
        return entsoe_document(*series) if series else acknowledgement("No matching data found for Day-ahead Prices")

    def energy_charts(self, request, route):
        if request.query["bzn"] not in ("DE-LU", "FR", "IE(SEM)", "IT-North", "SE3"):
            return Response("invalid bidding zone", 400)
        start, end = (datetime.fromtimestamp(int(request.query[edge]), UTC) for edge in ("start", "end"))
        if not (times := self.steps(start, end, HOUR / 4)):
            return Response("no content available", 404)
        return Response({"unix_seconds": [int(at.timestamp()) for at in times], "price": list(map(truth, times))})

    def ecb(self, request, route):
        return self.rates(request, route, lambda day: None if self.empty else self.rate(day))

    def rates(self, request, route, rate=None):
        days = [self.now.date() - n * DAY for n in range(1, 90 if "90d" in route else 200)]
        cubes = "".join(
            f"<Cube time='{day}'><Cube currency='JPY' rate='170'/><Cube currency='USD' rate='{value}'/></Cube>"
            for day in days
            if day.weekday() < 5 and (value := (rate or self.rate)(day))
        )
        return Response(f'<g:Envelope xmlns:g="urn:gesmes" xmlns="urn:eurofxref"><Cube>{cubes}</Cube></g:Envelope>')

    def electricity_maps(self, request, route):
        query, route = request.query, route.removeprefix("carbon-intensity/")
        if request.headers["auth-token"] != SECRET or route not in self.plan:
            return Response({"error": "Unauthorized", "message": "Request unauthorized"}, 401)
        name, start, end = {
            "history": ("history", self.now - DAY + HOUR, self.now),
            "forecast": ("forecast", self.now, self.now + int(query.get("horizonHours", 0)) * HOUR),
        }.get(route) or ("data", datetime.fromisoformat(query["start"]), datetime.fromisoformat(query["end"]))
        if end - start > 10 * DAY:
            return Response({"error": "The range is too long"}, 400)
        step = {"hourly": HOUR, "5_minutes": HOUR / 12}[query["temporalGranularity"]]
        rows = [{"datetime": f"{at:%FT%T}.000Z", "carbonIntensity": truth(at)} for at in self.steps(start, end, step)]
        known = query["zone"] != "NOWHERE"
        return Response({"zone": query["zone"] if known else "DK-DK2", name: rows})

    def watttime(self, request, route):
        if not self.signed_in(request):
            return Response({"error": "Token expired"}, 401)
        query = request.query
        if route == "v3/forecast":
            start, end = self.now, self.now + int(query["horizon_hours"]) * HOUR
        else:
            start, end = (datetime.fromisoformat(query[edge]) for edge in ("start", "end"))
        if end - start > 32 * DAY:
            return Response({"error": "The range is too long"}, 400)
        rows = [{"point_time": at.isoformat(), "value": truth(at)} for at in self.steps(start, end + MINUTE, HOUR / 12)]
        meta = {"region": query["region"], "signal_type": query["signal_type"], "units": "lbs_co2_per_mwh"}
        return Response({"data": rows, "meta": meta | {"data_point_period_seconds": 300}})

    def open_meteo(self, request, route):
        query, today = request.query, midnight(self.now.date(), UTC)
        if query.get("apikey") != SECRET or route != "v1/forecast":
            return Response({"error": True, "reason": "The supplied API key is invalid."}, 400)
        first, end = today, today + int(query.get("forecast_days", 7)) * DAY
        if "start_date" in query:
            first, end = utc(query["start_date"], "%Y-%m-%d"), utc(query["end_date"], "%Y-%m-%d") + DAY
        times, names, places = self.steps(first, end, HOUR), query["hourly"].split(","), []
        units = {"wind": {"ms": "m/s"}.get(query.get("wind_speed_unit"), "km/h"), "shor": "W/m²", "temp": "°C"}
        for latitude in map(float, query["latitude"].split(",")):
            shifts = {name: 7 if name.endswith("_previous_day1") else self.weather_shift for name in names}
            hourly = {name: [truth(at) + latitude + shift for at in times] for name, shift in shifts.items()}
            hourly["time"] = [int(at.timestamp()) if query.get("timeformat") else f"{at:%FT%H:%M}" for at in times]
            places.append({"hourly_units": {name: units[name[:4]] for name in names}, "hourly": hourly})
        return Response(places if len(places) > 1 else places[0])

    def neso(self, request, route):
        _, first, last, *region = route.removeprefix("regional/").split("/")
        start = datetime.fromisoformat(first)
        end = start + 2 * DAY if last == "fw48h" else datetime.fromisoformat(last)
        if end - start > 14 * DAY:
            return Response({"error": {"code": "400 Bad Request", "message": "The range is too long"}}, 400)
        rows = []
        for at in self.steps(start - MINUTE, end, HOUR / 2):
            if (at + HOUR / 2).year > start.year:
                break
            actual = {} if region else {"actual": truth(at) if at + HOUR / 2 <= self.now else None}
            span = {"from": f"{at:%FT%H:%MZ}", "to": f"{at + HOUR / 2:%FT%H:%MZ}"}
            rows.append(span | {"intensity": {"forecast": truth(at) + (0 if region else 5), **actual}})
        area = {"regionid": int(region[1]), "data": rows} if region else None
        return Response({"data": rows if not area else [area] if last == "fw48h" else area})

    def ercot_condition(self, request, route):
        normal = {"state": "normal", "eea_level": 0, "datetime": int(self.now.timestamp()) - 10, "prc_value": "9,000"}
        return Response({"current_condition": normal | self.condition})

    def pjm_postings(self, request, route):
        return Response(f'<p:EmergencyProcedures xmlns:p="urn:pjm">{"".join(self.postings)}</p:EmergencyProcedures>')

    def openadr(self, request, route):
        if not self.signed_in(request):
            return Response({"title": "Unauthorized", "status": 401}, 401)
        query, old = request.query, self.openadr_version == "3.0"
        if old and (route == "resources" or "targets" in query):
            return Response({"title": "Unknown"}, 404 if route == "resources" else 400)
        found = getattr(self, route)
        if route in ("events", "programs") and not old:
            granted = {name for holder in self.vens + self.resources for name in holder["targets"]}
            if (asked := query.get("targets")) is None:
                found = [one for one in found if not one.get("targets")]
            else:
                found = [one | {"targets": [asked]} for one in found if asked in granted & {*one.get("targets", ())}]
        return Response(found[int(query["skip"]) :][: min(int(query["limit"]), 50)])

    def azure(self, request, route):
        def item(meter, price, product="Virtual Machines NCads A100 v4 Series", since="2024-01-01T00:00:00Z"):
            fixed = {"currencyCode": "USD", "unitOfMeasure": "1 Hour", "armRegionName": "eastus", "armSkuName": "NC48"}
            return fixed | {
                "meterName": meter,
                "retailPrice": price,
                "productName": product,
                "effectiveStartDate": since,
            }

        if "$skip" in request.query:
            return Response({"Items": [item("NC48 Spot", 3), item("NC48 Spot", 9, since="2040-01-01T00:00:00Z")]})
        if self.empty or "armSkuName eq 'NC48'" not in request.query["$filter"]:
            return Response({"Items": [], "NextPageLink": None})
        items = [item("NC48", 8), item("NC48 Low Priority", 1), item("NC48", 11, "Virtual Machines Series Windows")]
        return Response({"Items": items, "NextPageLink": f"http://{request.headers['Host']}/azure/prices?$skip=3"})

    def gcp(self, request, route):
        def sku(text, usage, units, nanos, region="us-east4"):
            rates = [{"unitPrice": {"units": str(units), "nanos": nanos}}]
            pricing = [{"pricingExpression": {"usageUnit": "GiBy.h" if "Ram" in text else "h", "tieredRates": rates}}]
            about = {"description": f"{text} running in Virginia", "category": {"usageType": usage}}
            return about | {"serviceRegions": [region], "pricingInfo": pricing}

        if request.headers["X-Goog-Api-Key"] != SECRET:
            return Response({"error": {"code": 400, "message": "API key not valid."}}, 400)
        if self.empty:
            return Response({})
        if "pageToken" not in request.query:
            skus = [sku("Nvidia Tesla A100 GPU", "OnDemand", 3, 0), sku("Nvidia Tesla A100 80GB GPU", "OnDemand", 9, 0)]
            skus += [
                sku("A2 Instance Core", "OnDemand", 0, 50_000_000),
                sku("A2 Instance Ram", "OnDemand", 0, 5_000_000),
            ]
            return Response({"skus": skus, "nextPageToken": "more"})
        skus = [sku("Nvidia Tesla A100 GPU attached to Spot Preemptible VMs", "Preemptible", 1, 100_000_000)]
        skus += [sku("Spot Preemptible A2 Instance Core", "Preemptible", 0, 20_000_000)]
        skus += [sku("Spot Preemptible A2 Instance Ram", "Preemptible", 0, 2_000_000)]
        skus += [sku("A2 Instance Core", "OnDemand", 7, 0, "asia-east1"), sku("A2 Instance Core", "Commit1Yr", 7, 0)]
        return Response({"skus": skus + [sku(*more) for more in self.skus], "nextPageToken": ""})

    def aws(self, request, route):
        if f"Credential={LOGIN}/" not in request.headers["Authorization"]:
            return Response(element("Response", Errors=element("Error", Code="AuthFailure", Message="No")), 401)
        if target := request.headers["X-Amz-Target"]:
            return self._aws_json(target.rpartition(".")[2], json.loads(request.body))
        action = request.form["Action"]
        if action == "DescribeInstanceTypes":
            gpus = element("gpus", item="<count>4</count>")
            found = {"instanceTypeSet": element("item", vCpuInfo="<defaultVCpus>48</defaultVCpus>", gpuInfo=gpus)}
        elif action == "GetSpotPlacementScores":
            found = {"spotPlacementScoreSet": element("item", region="us-east-1", score=self.score)}
        else:
            today, last_page = midnight(self.now.date(), UTC), "NextToken" in request.form
            changes = (
                [("a", today - 200 * DAY, 4), ("b", today - 9 * DAY, 8)] if last_page else [("a", today + HOUR / 2, 12)]
            )
            rows = [
                element("item", availabilityZone=f"us-east-1{zone}", spotPrice=f"{price}.000", timestamp=f"{at:%FT%TZ}")
                for zone, at, price in changes
            ]
            found = {
                "spotPriceHistorySet": "" if self.empty else "".join(rows),
                "nextToken": "" if last_page else "more",
            }
        return Response(element(f"{action}Response", **found))

    def _aws_json(self, action, query):
        if action == "GetProducts":
            terms = {"OnDemand": {"x": {"priceDimensions": {"y": {"pricePerUnit": {"USD": "20.0"}}}}}}
            return Response({"PriceList": [] if self.empty else [json.dumps({"terms": terms})]})
        if query["QuotaCode"] == "L-3819A6DF" and not self.empty:
            return Response({"Quota": {"Value": self.spot_quota}})
        if query["QuotaCode"] in self.quotas:
            return Response({"Quota": {"Value": self.quotas[query["QuotaCode"]]}})
        if action == "GetServiceQuota" or self.empty or query["QuotaCode"] == "L-C4BD4855":
            return Response({"__type": "NoSuchResourceException", "Message": "None applied"}, 400)
        return Response({"Quota": {"Value": 0}})
