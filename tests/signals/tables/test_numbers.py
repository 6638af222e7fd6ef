import math
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slackwater.errors import InputError
from slackwater.signals.tables.numbers import numbers, parse_number
from slackwater.signals.tables.reader import frame_of, make_table
from slackwater.signals.tables.table import CellError

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def column(*texts, delimiter=";", beside="0"):
    rows = frame_of(([beside, text] for text in texts), 2, 2)
    return make_table("f.csv", ["other", "value"], "line 1", {"line": rows}, delimiter).column("value")


@pytest.mark.parametrize(
    ("text", "value"),
    {
        "12,5": 12.5,
        "0,125": 0.125,
        "1,234.5": 1234.5,
        "1.234,5": 1234.5,
        "1 234,5": 1234.5,
        "1'234.5": 1234.5,
        "1.234.567": 1234567,
        "\N{MINUS SIGN}3.5": -3.5,
        "(3.5)": -3.5,
        "3.5-": -3.5,
        "1,5E-2": 0.015,
        "\uff11\uff12": 12,
    }.items(),
)
def test_a_number_with_one_reading_needs_no_context(text, value):
    assert parse_number(text) == value


@pytest.mark.parametrize("text", ["", "-", "N/A", "n/e", "null"])
def test_missing_is_never_zero(text):
    assert math.isnan(parse_number(text))


@pytest.mark.parametrize(
    "text", ["NaN", "-inf", "1e999", "12 €", "#DIV/0!", "1_000", "1,2,3", "1.2.2026", "5²", "(-3)"]
)
def test_what_is_not_a_finite_number_is_refused(text):
    with pytest.raises(CellError, match="is not a"):
        parse_number(text)


def test_the_rest_of_the_table_settles_three_digits_after_a_mark():
    assert numbers(column("1.234", "7,5")).tolist() == [1234, 7.5]
    assert numbers(column("1.234", "7.5")).tolist() == [1.234, 7.5]
    assert numbers(column("1,234", beside="0.25")).tolist() == [1234]
    assert numbers(column("1.234", delimiter=",")).tolist() == [1.234]


def test_the_table_outweighs_the_publishers_habit():
    assert numbers(column("1.234"), ",").tolist() == [1234]
    assert numbers(column("1.234", "7.5"), ",").tolist() == [1.234, 7.5]


@pytest.mark.parametrize("texts", [("7", "1.234"), ("7", "1,234"), ("7,5", "1.234", "7.5")])
def test_a_number_that_nothing_settles_is_refused_with_both_readings(texts):
    with pytest.raises(InputError, match=r"f.csv, line 3, column value: .* ambiguous. Write 1234 .* 1\.2340"):
        numbers(column(*texts))


@seeded
@given(
    st.lists(st.integers(-(10**11), 10**11), max_size=5), st.integers(0, 4), st.sampled_from([",.", ".,", " ,", "'."])
)
def test_a_column_in_any_convention_reads_back(wholes, places, marks):
    values = [whole / 10**places for whole in wholes]
    texts = [f"{value:,.{places}f}".translate(str.maketrans(",.", marks)) for value in values]
    assert numbers(column(f"0{marks[1]}5", *texts)).tolist() == [0.5, *values]


@seeded
@given(st.text("0129.,' -+e()\u0663\u00b2", max_size=10))
def test_any_text_is_a_finite_number_or_missing_or_refused(text):
    with suppress(CellError):
        assert math.isfinite(parse_number(text)) or text in ("", "-", "--")
