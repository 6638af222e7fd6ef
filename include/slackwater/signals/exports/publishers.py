"""The publishers whose files differ only in their columns' names, their clock and what a time marks."""

from datetime import time, timedelta, timezone
from zoneinfo import ZoneInfo

from slackwater.signals import kinds
from slackwater.signals.exports import across, intervals
from slackwater.signals.exports.layout import Choice, Layout
from slackwater.signals.exports.request import CENTRAL_EUROPE
from slackwater.signals.exports.units import G_PER_KWH, Unit
from slackwater.signals.tables.table import Column, Table, key

_EASTERN = ZoneInfo("America/New_York")
_EASTERN_STANDARD = timezone(timedelta(hours=-5))
_NESO_ACTUAL, _NESO_FORECAST = (f"{kind} Carbon Intensity (gCO2/kWh)" for kind in ("Actual", "Forecast"))


def _total_prices(table: Table) -> Table:
    """The other rows are the price's components: energy, congestion, losses and greenhouse gas."""
    return table.where(table.column("LMP_TYPE", "Value").is_one_of(["LMP"]))


def _current_rows(table: Table) -> Table:
    current = table.optional("row_is_current")
    return table.where(current.flags() | current.is_one_of([""]))


def _by_title(values: Column) -> bool | None:
    title = key(" ".join(values.table.title))
    return True if "dayahead" in title else False if "realtime" in title else None


LAYOUTS = (
    Layout(
        "aemo",
        values=["RRP"],
        times=[["SETTLEMENTDATE"]],
        intervals=intervals.ending_at,
        clock=timezone(timedelta(hours=10)),
        date_order="dmy",
        unit=Unit(kinds.PRICE, 1, "AUD"),
        # While AEMO intervenes, an interval comes twice. Run 0 sets the price.
        choices=[Choice("regions", ["REGION", "REGIONID"]), Choice("intervention runs", ["INTERVENTION"], "0")],
    ),
    Layout(
        "caiso",
        header=["intervalstarttimegmt"],
        values=["MW", "PRC", "VALUE"],  # Whatever the column's name, it holds USD/MWh.
        first_value_is_default=True,
        times=[["INTERVALSTARTTIME_GMT"], ["INTERVALENDTIME_GMT"]],
        intervals=intervals.between,
        keep=_total_prices,
        choices=[Choice("nodes", ["NODE", "NODE_ID"]), Choice("markets", ["MARKET_RUN_ID"])],
        is_day_ahead=lambda values: bool(values.table.column("MARKET_RUN_ID").is_one_of(["DAM"]).all()),
        market_clock=ZoneInfo("America/Los_Angeles"),
    ),
    Layout(
        "isone",
        header=["date", "hourending", "location(id|name)?", "locationalmarginalprice|lmp"],
        values=["Locational Marginal Price", "LMP"],
        aliases={"LMP": "Locational Marginal Price"},
        times=[["Date"], ["Hour Ending"]],
        intervals=intervals.hours_ending,
        clock=_EASTERN,
        choices=[
            Choice("locations", ["Location Name", "Location"], ids="Location ID"),
            Choice("location ids", ["Location ID"]),
        ],
        is_day_ahead=_by_title,
    ),
    Layout(
        "isone",
        values=["LmpTotal"],
        times=[["BeginDate"]],
        intervals=intervals.starting_at,
        clock=_EASTERN,
        choices=[Choice("locations", ["Location.$"], ids="Location.@LocId")],
        is_day_ahead=lambda _values: None,
    ),
    Layout(
        "miso",
        header=["node", "type", "value", "he0?1"],
        values=[across.VALUE],
        times=[["MARKET_DAY", "Date"], [across.HOUR_ENDING]],
        intervals=intervals.hours_ending,
        clock=_EASTERN_STANDARD,
        keep=_total_prices,
        choices=[Choice("nodes", ["Node"]), Choice("node types", ["Type"]), Choice("prices", ["Value"])],
        is_day_ahead=_by_title,
    ),
    Layout(
        "miso",
        values=["LMP"],
        times=[["MKTHOUR_EST"]],
        intervals=intervals.starting_at,
        clock=_EASTERN_STANDARD,
        choices=[Choice("nodes", ["PNODENAME"])],
    ),
    Layout(
        "neso",
        values=["intensity.actual", "intensity.forecast"],  # A region has only estimates.
        first_value_is_default=True,
        aliases={"actual": "intensity.actual", "forecast": "intensity.forecast"},
        times=[["from"], ["to"]],
        intervals=intervals.between,
        unit=G_PER_KWH,
        choices=[Choice("regions", ["shortname"], ids="regionid")],
    ),
    Layout(
        "neso",
        values=[_NESO_ACTUAL, _NESO_FORECAST],
        first_value_is_default=True,
        aliases={"actual": _NESO_ACTUAL, "forecast": _NESO_FORECAST},
        times=[["Datetime"]],
        intervals=intervals.ending_at,  # The website's download gives the API's `to`.
        date_order="dmy",
        unit=G_PER_KWH,
    ),
    Layout(
        "nyiso",
        values=["LBMP ($/MWHr)"],
        aliases={"LBMP": "LBMP ($/MWHr)"},
        times=[["Time Stamp"]],
        intervals=intervals.hours_starting_or_minutes_ending,
        clock=_EASTERN,
        choices=[Choice("zones or generators", ["Name"], ids="PTID")],
        is_day_ahead=lambda values: None if intervals.on_the_hour(values.table.column("Time Stamp")) else False,
    ),
    Layout(
        "octopus",
        values=["value_exc_vat", "value_inc_vat"],
        times=[["valid_from"], ["valid_to"]],
        intervals=intervals.between,
        date_order="dmy",
        unit=Unit(kinds.PRICE, 10, "GBP"),
        choices=[Choice("payment methods", ["payment_method"])],
        # Agile's day starts at 23:00 in Britain, and is published at about 16:00 there.
        is_day_ahead=lambda _values: True,
        market_clock=CENTRAL_EUROPE,
        published_by=time(17),
    ),
    Layout(
        "pjm",
        values=["total_lmp_da", "total_lmp_rt"],
        times=[["datetime_beginning_utc", "datetime_beginning_ept"]],
        intervals=intervals.starting_at,
        clock=_EASTERN,
        keep=_current_rows,
        choices=[Choice("nodes", ["pnode_name"], ids="pnode_id"), Choice("node ids", ["pnode_id"])],
        is_day_ahead=lambda values: key(values.name) == "totallmpda",
    ),
    Layout(
        "spp",
        values=["LMP"],
        times=[["GMTIntervalEnd", "GMTInterval"]],
        intervals=intervals.ending_at,
        choices=[Choice("locations", ["Settlement Location", "Settlement Location Name", "Pnode"])],
        is_day_ahead=lambda _values: None,
        market_clock=ZoneInfo("America/Chicago"),
    ),
)
