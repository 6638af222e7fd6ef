"""Grid stress, power limits and surcharges, from each source to plans and receipts."""

import pytest

from slackwater.batch.receipts.store import receipt_of
from slackwater.errors import InputError
from slackwater.feeds import FeedError
from slackwater.feeds.manual import ManualEvents
from testkit.http import Response
from tests.feeds.project import NOON, NOW, SITE, ZONE
from tests.feeds.services import DAY, HOUR, MINUTE, element

FLAT = {"zone": ZONE, "timezone": "UTC", "price_per_kwh": 0.1, "history": "1d"}
PRICES = [{"payloadType": "PRICE", "units": "KWH", "currency": "USD"}]
MEGAWATTS = [{"payloadType": "IMPORT_CAPACITY_LIMIT", "units": "MW"}]


def stresses(project, *hours):
    return [project.condition(NOW + n * HOUR).stress for n in hours]


def posting(kind, priority, region="PJM-RTO", start=NOON - HOUR, **more):
    times = {"effectiveStartTime": start} | {name: at for name, at in more.items() if name != "pjmDrill"}
    fields = more | {name: f"{at:%FT%H:%MZ}" for name, at in times.items()}
    place = f"<regionName>{region}</regionName>"
    return element("EmergencyMessage", messageId=1, messageType=kind, priority=priority, Region=place, **fields)


def event(kind, *values, start="2026-06-10T12:00:00Z", each="PT1H", **more):
    payloads = ({"type": kind, "values": value if isinstance(value, list) else [value]} for value in values)
    intervals = [{"id": n, "payloads": [payload]} for n, payload in enumerate(payloads)]
    return {"id": "e", "intervalPeriod": {"start": start, "duration": each}, "intervals": intervals} | more


def enter(project, name="call", start=NOW, hours=1, **terms):
    events = ManualEvents(project.store, project.ledger.config.fleet)
    return events.enter(project.now, id=name, start=start, end=start + hours * HOUR, **terms)


@pytest.mark.parametrize(
    ("condition", "stress"),
    [({}, "low"), ({"state": "conservation"}, "medium"), ({"state": "new", "eea_level": "2"}, "high")],
)
def test_ercots_condition_gives_a_stress_that_lapses_to_unknown(project, condition, stress):
    project.services.condition = condition
    project.run("ercot_condition")
    assert stresses(project, 0, 1) == [stress, None]


def test_a_change_of_condition_keeps_what_was_in_force_before(project):
    for level in (0, 0, 3, 3, 0):
        project.services.condition = {"eea_level": level}
        project.run("ercot_condition")
        project.advance(15 * MINUTE)
    assert stresses(project, 0, 0.25, 0.5, 0.75, 1) == ["low", "low", "high", "high", "low"]
    assert project.rows("grid_events") == 3


def test_a_dashboard_that_has_stopped_is_not_taken_for_calm(project):
    project.services.condition = {"datetime": int((NOW - DAY).timestamp())}
    with pytest.raises(FeedError, match="not been updated since 2026-06-09"):
        project.run("ercot_condition")


DUMP, ALERT = "Manual Load Dump Action", "Maximum Generation Emergency/Load Management Alert"


@pytest.mark.parametrize(
    ("posted", "now_and_later"),
    [
        (posting(DUMP, "Action"), ["high", None]),
        (posting(DUMP, "Action", "DOM", effectiveEndTime=NOW + DAY), ["high", "high"]),
        (posting(ALERT, "Alert", applicableStartTime=NOW + HOUR, applicableEndTime=NOW + DAY), ["low", "medium"]),
        (posting(DUMP, "Action", "COMED"), ["low", None]),
        (posting(DUMP, "Action", pjmDrill="true"), ["low", None]),
        (posting(DUMP, "Action", effectiveEndTime=NOW + DAY, canceledTimestamp=NOON), ["low", None]),
        (posting("Hot Weather Alert", "Alert"), ["low", None]),
        (posting("Minimum Generation Emergency Declaration", "Action"), ["low", None]),
        (posting("Test", "Action"), ["low", None]),
    ],
    ids="open ours tomorrow elsewhere drill cancelled weather surplus test".split(),  # noqa: SIM905
)
def test_only_a_real_shortage_in_our_part_of_pjm_is_stress(project, posted, now_and_later):
    project.services.postings = [posted]
    project.run("pjm_postings", regions=["Dom"])
    assert stresses(project, 0, 2) == now_and_later


@pytest.mark.parametrize(
    ("given", "by_hour"),
    [
        (event("SIMPLE", 1, 0, 3), ["medium", "low", "high", None]),
        (event("SIMPLE", [2, 1], each="PT2H"), ["high", "medium", None, None]),
        (event("SIMPLE", 2, 1, duration="PT3H"), ["high", "medium", "high", None]),
        (event("SIMPLE", 2, 1, duration="PT1H"), ["high", None, None, None]),
        (event("SIMPLE", 2, 1, start="2020-01-01T01:00:00Z", duration="P9999Y"), ["medium", "high", "medium", "high"]),
        (event("ALERT_GRID_EMERGENCY", "Shed load", start="0001-01-01", each="P9999Y"), ["high"] * 4),
        (event("SIMPLE", 3, start="0001-01-01", each="PT0S"), ["low", None, None, None]),
        (event("SIMPLE", 3, targets=["other"]), ["low", None, None, None]),
        (event("SIMPLE", 3, targets=[{"type": "VEN_NAME", "values": ["us"]}]), ["high", None, None, None]),
        (event("ALERT_AIR_QUALITY", "Smog"), ["low", None, None, None]),
    ],
    ids="sequence split repeated cut endless now cancelled others ours smog".split(),  # noqa: SIM905
)
def test_openadr_intervals_become_windows_of_stress(project, given, by_hour):
    project.services.events, project.services.openadr_version = [given], "3.0" if "targets" in given else "3.1"
    project.run("openadr", targets=["us"])
    assert stresses(project, 0, 1, 2, 3) == by_hour
    project.advance(5 * MINUTE)
    assert project.ingest("openadr") == 0


@pytest.mark.parametrize(("targets", "limit_kw"), [(None, 100), (["campus"], 200), (["campus", "meter-7"], 100)])
def test_a_limit_that_a_3_1_server_aims_at_the_site_is_found(project, targets, limit_kw):
    aimed = {"campus": 0.2, "meter-7": 0.1, "neighbour": 0.01}
    project.services.vens, project.services.resources = [{"targets": ["campus"]}], [{"targets": ["meter-7"]}]
    project.services.events = [event("SIMPLE", 1)] + [
        event("IMPORT_CAPACITY_LIMIT", limit, id=name, targets=[name], payloadDescriptors=MEGAWATTS)
        for name, limit in aimed.items()
    ]
    project.run("openadr", targets=targets)
    assert project.condition()[:2] == ("medium", limit_kw)


def test_a_server_that_hides_the_accounts_targets_is_reported(project, caplog):
    project.services.events = [event("SIMPLE", 3)]
    project.services.fault = lambda request: request.path.endswith("vens") and Response({"title": "No"}, 403)
    project.run("openadr")
    assert project.condition().stress == "high"
    assert "403 for /vens. If it runs OpenADR 3.1, events may be missed" in caplog.text


@pytest.mark.parametrize(("own", "limit_kw"), [(None, 3000), ("KW", 3)])
@pytest.mark.parametrize("targets", [[], ["campus"]])
def test_a_programs_units_hold_unless_the_event_has_its_own(project, own, limit_kw, targets):
    report = MEGAWATTS[0] | {"objectType": "REPORT_PAYLOAD_DESCRIPTOR", "units": "W"}
    project.services.vens = [{"targets": targets}]
    project.services.programs = [{"id": "p", "targets": targets, "payloadDescriptors": [report, *MEGAWATTS]}]
    described = [MEGAWATTS[0] | {"units": own}]
    project.services.events = [event("IMPORT_CAPACITY_LIMIT", 3, programID="p", payloadDescriptors=described)]
    project.run("openadr")
    assert project.condition().limit_kw == limit_kw


@pytest.mark.parametrize("route", ["vens", "programs"])
def test_a_limit_stays_while_its_target_or_unit_cannot_be_read(project, route):
    project.services.vens = [{"targets": ["campus"]}]
    project.services.programs = [{"id": "p", "payloadDescriptors": MEGAWATTS}]
    project.services.events = [event("IMPORT_CAPACITY_LIMIT", 2, programID="p", targets=["campus"])]
    project.run("openadr")
    project.advance(5 * MINUTE)
    project.services.fault = lambda request: request.path.endswith(route) and Response(status=500)
    with pytest.raises(FeedError):
        project.ingest("openadr")
    assert project.condition().limit_kw == 2000


def test_an_event_that_starts_now_ends_at_the_same_time_in_every_poll(project):
    project.services.events = [event("SIMPLE", 3, start="0001-01-01", createdDateTime=NOON.isoformat())]
    for _ in range(2):
        project.run("openadr")
        assert max(one.end for one in project.condition().events if one.stress == "high") == NOON + HOUR
        project.advance(20 * MINUTE)


def test_the_lowest_power_limit_on_any_page_holds_for_the_enrolled_site_alone(project):
    limits = [event("IMPORT_CAPACITY_LIMIT", n / 100, 0, id=str(n), payloadDescriptors=MEGAWATTS) for n in range(60)]
    project.services.events = limits[:0:-1]
    project.write(project.feed("openadr"), sites=[SITE, SITE | {"name": "next-door"}])
    project.ingest("openadr")
    assert [project.condition(NOW + n * HOUR).limit_kw for n in range(3)] == [10, 0, None]
    assert project.condition(site="next-door") == (None, None, ())


def test_a_limit_in_no_known_unit_is_not_guessed_at(project, caplog):
    project.services.events = [event("IMPORT_CAPACITY_LIMIT", 5)]
    project.run("openadr")
    assert project.condition()[:2] == ("medium", None)
    assert "is NOT applied" in caplog.text
    assert any("is NOT applied" in one.reason for one in project.condition().events)


def test_a_limit_outlasts_an_outage_but_ends_when_the_utility_deletes_it(project):
    project.services.events = [event("IMPORT_CAPACITY_LIMIT", 1, 1, 1, payloadDescriptors=MEGAWATTS)]
    project.run("openadr")
    project.advance(HOUR)
    project.services.fault = lambda _: Response(status=500)
    with pytest.raises(FeedError):
        project.ingest("openadr")
    assert project.condition().limit_kw == 1000
    project.advance(HOUR / 4)
    project.services.fault, project.services.events = None, []
    project.ingest("openadr")
    assert [project.condition(NOW + n * HOUR).limit_kw for n in (0, 1.2, 1.3, 2)] == [1000, 1000, None, None]


def test_price_thresholds_mark_the_hours_ahead_and_a_real_time_spike_marks_the_present(project):
    periods = [
        {"start": f"{at}:00", "end": f"{at + 1}:00", "price_per_kwh": price} for at, price in ((14, 0.2), (15, 1))
    ]
    stress = project.feed("price_stress", options={"zone": ZONE, "medium_usd_per_mwh": 200, "high_usd_per_mwh": 500})
    project.write(
        project.feed("tariff", options=FLAT | {"periods": periods}),
        stress,
        project.feed("pjm", options={"market": "real-time"}),
    )
    project.ingest("price_stress")
    assert stresses(project, 0) == [None]
    project.ingest("tariff")
    project.ingest("price_stress")
    assert stresses(project, 0, 1, 2, 3, 4) == ["low", "low", "medium", "high", "low"]
    project.advance(MINUTE)
    assert project.ingest("price_stress") == 0
    spike = {"datetime_beginning_utc": "2026-06-10T11:55:00", "pnode_id": 51288, "total_lmp_rt": 900}
    project.services.fault = lambda _: Response({"items": [spike], "totalRows": 1})
    project.ingest("pjm")
    project.ingest("price_stress")
    assert stresses(project, 0.1, 1) == ["high", "low"]


def test_a_job_waits_out_a_surcharge(project):
    project.services.events = [event("PRICE", 0.5, 0.5, payloadDescriptors=PRICES)]
    project.write(project.feed("tariff", options=FLAT), project.feed("openadr", options={"prices": "surcharge"}))
    project.ingest("tariff")
    assert project.submit("before").placement.start <= NOW
    project.ledger.close("before", "Only a comparison.")
    project.ingest("openadr")
    assert project.submit().placement.start == NOON + 2 * HOUR
    assert project.value(NOW) == 100, "the forecaster's history holds no surcharge"


def test_a_receipt_adds_the_highest_surcharge_for_as_long_as_it_held(project):
    project.run("tariff", **FLAT)
    enter(project, start=NOW + HOUR / 2, zone=ZONE, surcharge_usd_per_mwh=400)
    enter(project, "mail", start=NOW + HOUR / 2, site="home", surcharge_usd_per_mwh=300)
    project.complete()
    with project.store.read() as tx:
        lines = receipt_of(tx, "job").actual.lines
    assert sum(line.energy_usd for line in lines) == pytest.approx(8 * (0.5 * 0.1 + 0.5 * 0.5))


def test_a_manual_event_can_be_repeated_changed_and_ended(project):
    project.write()
    for limit in (50, 50):
        enter(project, hours=4, site="home", limit_kw=limit)
    enter(project, "other", hours=4, zone=ZONE, stress="medium")
    assert project.rows("grid_events") == 2
    project.advance(HOUR)
    enter(project, hours=4, site="home", limit_kw=20)
    project.advance(HOUR)
    events = ManualEvents(project.store, project.ledger.config.fleet)
    assert events.end(project.now, "call") == (True, "Ended call.")
    assert "call was already over, since" in events.end(project.now, "call").message
    enter(project, "later", start=NOW + 9 * HOUR, zone=ZONE, stress="high")
    assert events.end(project.now, "later") == (True, "Withdrew later, which had not begun.")
    assert [project.condition(NOW + n * HOUR)[:2] for n in range(3)] == [("medium", kw) for kw in (50, 20, None)]


@pytest.mark.parametrize("start", [NOW, NOW + 2 * HOUR])
def test_an_event_that_is_entered_again_takes_the_new_reason(project, start):
    project.write()
    for reason in ("A call", "A mail"):
        enter(project, start=start, hours=4, site="home", limit_kw=50, reason=reason)
        project.advance(HOUR / 2)
    assert [event.reason for event in project.condition(NOW + 3 * HOUR).events] == ["A mail"]


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"site": "hom", "stress": "high"}, "Did you mean 'home'"),
        ({"zone": "Y", "stress": "high"}, "no site is in 'Y'"),
        ({"stress": "high"}, "needs a zone"),
        ({"zone": ZONE}, "needs a stress level"),
        ({"zone": ZONE, "limit_kw": 5}, "needs the site"),
        ({"site": "home", "limit_kw": -5}, "limit_kw: should be greater than or equal to 0"),
        ({"zone": ZONE, "stress": "high", "hours": 800}, "31d at most"),
        ({"zone": ZONE, "stress": "high", "start": NOW - DAY}, "ends at 2026-06-09"),
    ],
)
def test_a_manual_event_that_makes_no_sense_is_refused(project, terms, cause):
    project.write()
    with pytest.raises(InputError, match=cause):
        enter(project, **terms)
    assert project.rows("grid_events") == 0
