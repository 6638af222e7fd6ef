import csv
import gzip
import io
import zipfile
from datetime import datetime

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slackwater.errors import InputError
from slackwater.signals.tables import reader, source
from slackwater.signals.tables.reader import header_with, read_table
from slackwater.signals.tables.source import SourceFile

TEXT = "when,place,amount\n2026-03-01 10:00,Zürich,1.5\n2026-03-01 11:00,Malmö,2\n"
ROWS = [["2026-03-01 10:00", "Zürich", "1.5"], ["2026-03-01 11:00", "Malmö", "2"]]


def table_of(found):
    return read_table(found, [header_with(["when", "place", "amount"])], "Expected when,place,amount.")


def cells(table):
    return [[table.column(name).text(row) for name in ("when", "place", "amount")] for row in range(len(table))]


@pytest.fixture
def read(tmp_path):
    def read(data):
        path = tmp_path / "table.csv"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return table_of(SourceFile.read(path))

    return read


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def workbook(**sheets):
    tx, buffer = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = tx.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "old" else "visible"
        for row in rows:
            sheet.append(row)
    tx.save(buffer)
    return buffer.getvalue()


SAVED = {
    **{name: TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "end-of-file mark": TEXT + "\x1a",
    "separators after rows only": TEXT.replace("1.5\n", "1.5,,\n"),
    "separate accents": TEXT.replace("ü", "u\u0308"),
    "gzip": gzip.compress(TEXT.encode()),
    "zip": zipped(prices=TEXT),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "no last line end": TEXT.rstrip(),
    "semicolons": "sep=;\n" + TEXT.replace(",", ";"),
    "tabs": TEXT.replace(",", "\t"),
    "spaces": TEXT.replace(",", " ,\u00a0"),
    "title": "Prices as of March\n\nExported,2026-03-02\n" + TEXT,
    "blank rows": TEXT.replace("\n", "\n,,\n \n"),
    "header spelling": TEXT.replace("when,place,amount", "When (UTC), PLACE ,Amount:"),
    "empty last column": TEXT.replace("\n", ",\n"),
    "totals and comments": TEXT + "Total,,3.5\n# end\n",
    "code fence": f"```csv\n{TEXT}```\n",
    "two files joined": TEXT.replace("1.5\n", "1.5\n\ufeffwhen,place,amount\n"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, way):
    assert cells(read(SAVED[way])) == ROWS


REFUSED = {
    "is empty": " \n",
    "no header was found .* Expected when": "a,b\n1,2\n",
    "line 3: has 4 cells, but the header 3": TEXT.replace(",2\n", ",2,5\n"),
    "line 2: a quotation mark is not closed": TEXT.replace("Zürich", '"Zürich'),
    "line 4: is longer than the limit": TEXT + "," * 100_001,
    "line 3: stops in mid-row": TEXT[:-5],
    "line 2: .* row of units": TEXT.replace("amount\n", "amount\nUTC,,EUR\n"),
    "line 2: .* text follows the closing one": TEXT.replace("Zürich", '"Zürich').replace("Malmö", '"Malmö'),
    "line 3: has 13 cells": "Title\n" + TEXT.replace("1.5", "1" + ",5" * 10),
    "line 3: is not valid cp1252.* Save it as UTF-8": TEXT.encode("cp1252").replace(b"\xf6", b"\x81"),
    r"is not text \(application/pdf\). Save it as CSV": b"%PDF-1.7 and so on",
    "damaged, cut off": gzip.compress(TEXT.encode())[:-9],
    "archive of 2 files": zipped(a=TEXT, b=TEXT),
    r"not as \.xls": b"\xd0\xcf\x11\xe0rest",
    "not a workbook that can be read": zipped(**{"[Content_Types].xml": "<broken"}),
    "cell C2: a formula has no saved result": workbook(a=[["when", "place", "amount"], ["2026-03-01", "x", "=1+1"]]),
    "'amount' is there twice": TEXT.replace("amount", "amount,Amount"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(read, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        cells(read(REFUSED[message]))


@pytest.mark.parametrize("lost", ["########", "#VALUE!", "#N/A"])
def test_a_spreadsheet_error_is_not_taken_for_a_comment(read, lost):
    assert cells(read(f"{TEXT}{lost},Bern,3\n"))[-1] == [lost, "Bern", "3"]


@pytest.mark.parametrize(
    ("data", "warns"),
    [
        (TEXT.encode(), False),
        (TEXT.encode("utf-16"), False),
        (TEXT.encode("cp1252"), True),
        (TEXT.replace("Zürich", "Москва").encode("cp1251", "replace"), True),
        (TEXT.encode().replace("ö".encode(), b"\xf6"), True),
    ],
)
def test_a_code_page_is_never_assumed_without_a_warning(read, caplog, data, warns):
    assert [row[2] for row in cells(read(data))] == ["1.5", "2"]
    assert ("table.csv: is not UTF-8, and was read as Windows-1252" in caplog.text) == warns


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_a_long_file_is_read(read, encoding):
    text = "when,place,amount\n" + "2026-03-01,x,1\n" * 20_000 + "2026-03-01,Malmö,1\n"
    assert read(text.encode(encoding)).column("place").distinct() == ["x", "Malmö"]


def test_an_error_in_a_workbook_keeps_its_name(read):
    rows = [["2026-03-01", "x", "#DIV/0!"], ["2026-03-02", "x", "#N/A"]]
    assert cells(read(workbook(a=[["when", "place", "amount"], *rows]))) == rows


def test_a_nul_does_not_cut_a_cell_short(read):
    assert cells(read(TEXT.replace("Malmö", "\0Malmö") + TEXT * 3))[:2] == ROWS


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: cannot be read"):
        SourceFile.read(tmp_path / "absent.csv")


def test_line_numbers_count_titles_blank_lines_and_line_breaks_in_cells(read):
    table = read('Title\n\nwhen,place,amount\n2026-03-01,"two\nlines",1\n\n2026-03-02,x,2\n')
    assert [table.place(row) for row in range(2)] == ["line 4", "line 7"]


def test_a_bad_row_deep_in_a_long_file_is_found(read):
    with pytest.raises(InputError, match="line 702: has 4 cells"):
        read("when,place,amount\n" + "2026-03-01,x,1\n" * 700 + "2026-03-01,x,1,5\n" + "2026-03-01,x,1\n" * 700)


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode()), lambda text: zipped(a=text)])
def test_the_size_limit_holds_for_what_a_file_unpacks_to(read, monkeypatch, pack):
    monkeypatch.setattr(source, "MAX_BYTES", 5_000)
    with pytest.raises(InputError, match="limit of 5,000 bytes"):
        read(pack(TEXT * 100))


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(reader, "MAX_ROWS", 10)
    with pytest.raises(InputError, match="more than 10 rows"):
        read(TEXT * 10)


def test_visible_sheets_with_one_header_are_one_table(read):
    header = ["When", "Place", "Amount"]
    tx = workbook(
        notes=[["About this file"]],
        march=[["Prices"], [], header, [datetime(2026, 3, 1, 9, 59, 59, 997000), "Bern", 1.5]],  # noqa: DTZ001
        old=[header, ["2020-01-01", "Bern", 9]],
        april=[header, ["2026-04-01", "Bern", 2]],
    )
    table = read(zipped(download=tx))
    assert cells(table) == [["2026-03-01 10:00:00", "Bern", "1.5"], ["2026-04-01", "Bern", "2"]]
    assert [table.place(0), table.place(1)] == ["sheet 'march', row 4", "sheet 'april', row 2"]


def test_sheets_with_different_tables_are_refused(read):
    with pytest.raises(InputError, match="sheet 'b', row 1: this table has other columns"):
        read(workbook(a=[["when", "place", "amount"]], b=[["place", "when", "amount"]]))


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    st.lists(st.text('ab ,;|"\n\té€', max_size=8).map(str.strip), max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_whatever_a_csv_writer_writes_is_read_back(labels, delimiter, line_end, quoting):
    rows, text = [["2026-03-01", label, str(number)] for number, label in enumerate(labels)], io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=line_end, quoting=quoting)
    writer.writerows([["when", "place", "amount"], *rows])
    assert cells(table_of(SourceFile("table.csv", text.getvalue().encode()))) == rows
