import io
import random
from datetime import UTC, datetime

import pandas as pd
import pytest

from slackwater.errors import InputError
from slackwater.signals import kinds
from slackwater.signals.file import read_signals, signals_table, write_signals

HEADER = "start,end,zone,signal,value,known_at\n"
ROW = "2026-03-01T10:00:00Z,2026-03-01T11:00:00Z,DE,price_usd_per_mwh,-3.5,2026-02-28T13:00:00Z\n"
NEXT = "2026-03-01T12:00:00+01:00,2026-03-01T13:00:00+01:00,DE,carbon_g_per_kwh,310,\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "signals.csv").write_text(text, encoding="utf-8")
        return read_signals(tmp_path / "signals.csv")

    return read


def at(hour):
    return datetime(2026, 3, 1, hour, tzinfo=UTC)


def test_times_become_utc_and_an_empty_known_at_is_the_end(read):
    table = read(HEADER + ROW + NEXT)
    assert tuple(table.columns) == kinds.COLUMNS
    assert table.iloc[1].tolist() == [at(11), at(12), "DE", kinds.CARBON, 310, at(12), ""]


def test_an_empty_value_is_a_missing_row_and_zero_is_a_value(read):
    assert read(HEADER + ROW.replace("-3.5", "") + NEXT.replace("310", "0"))["value"].tolist() == [0]


def test_an_exact_repeat_is_dropped_and_a_later_revision_is_kept(read):
    revision = ROW.replace("-3.5,2026-02-28", "4,2026-03-02")
    assert read(HEADER + ROW + ROW + revision)["value"].tolist() == [-3.5, 4]


def test_a_header_alone_is_an_empty_table_of_the_same_types(read):
    pd.testing.assert_frame_equal(read(HEADER), read(HEADER + ROW)[:0])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("price_usd_per_mwh", "price_per_mwh", ", column signal: .*Did you mean 'price_usd_per_mwh'"),
        ("10:00:00Z", "10:00:00", ", column start: .*no time zone"),
        ("11:00:00Z", "10:00:00Z", ", column end: .*not after the start"),
        ("-3.5", "inf", ", column value: .*not a finite number"),
        ("-3.5", "1e12", ", column value: .*larger than the limit"),
        ("price_usd_per_mwh", "carbon_g_per_kwh", ", column value: .*below zero"),
        ("-3.5", "7", ": DE price_usd_per_mwh from 2026-03-01T10:00:00Z is also given at line 2"),
        ("11:00:00Z", "10:30:00Z", ": .*also given at line 2"),
        ("DE", "", ", column zone: is empty"),
        ("DE", "de", ", column zone: 'de' is 'DE' in other rows"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(read, old, new, message):
    with pytest.raises(InputError, match=f"signals.csv, line 4{message}"):
        read(HEADER + ROW + NEXT + ROW.replace(old, new))


@pytest.mark.parametrize(
    ("name", "message"), [("knwon_at", "Did you mean 'known_at'"), ("remark", "'known_at' is missing")]
)
def test_a_wrong_header_is_explained(read, name, message):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        read(HEADER.replace("known_at", name) + ROW)


@pytest.mark.parametrize("name", ["out.csv", "out.csv.GZ"])
def test_any_table_survives_writing_and_reading(tmp_path, name):
    draw = random.Random(name)
    start = draw.sample(range(10**9, 2 * 10**9), 500)
    labels = ["DE", 'say "x", y', "Zürich 東", "=1+1", "'@a", "-b"]
    table = signals_table(
        start,
        [seconds + draw.randint(1, 9000) for seconds in start],
        draw.choices(labels, k=500),
        draw.choices([kinds.PRICE, kinds.MARGINAL_CARBON], k=500),
        [round(draw.uniform(-1, 1) * 10 ** draw.randint(-6, 6), draw.choice([0, 3, 20])) for _ in start],
        start,
        draw.choices([*labels, ""], k=500),
    )
    write_signals(table, tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(b"\x1f\x8b") == name.endswith("GZ")
    pd.testing.assert_frame_equal(read_signals(tmp_path / name), table, check_exact=True)


def test_a_label_is_not_written_as_a_formula(read):
    text = io.StringIO()
    write_signals(read(HEADER + ROW).assign(source="=1+1"), text)
    assert text.getvalue() == f"{HEADER.strip()},source\n{ROW.strip()},'=1+1\n"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(read, tmp_path):
    broken = read(HEADER + ROW).assign(end="never")
    with pytest.raises(ValueError, match="never"):
        write_signals(broken, tmp_path / "signals.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == [HEADER + ROW]


def test_a_path_that_cannot_be_written_is_named(read, tmp_path):
    with pytest.raises(InputError, match=r"out\.csv: cannot be written"):
        write_signals(read(HEADER + ROW), tmp_path / "absent" / "out.csv")
