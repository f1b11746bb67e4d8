"""One table gives the same columns from every source, however it was saved."""

import csv
import datetime
import io
import json
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from table_files import contents, lines, saved
from zgrad.data.columns import read_table
from zgrad.data.reading import Reading
from zgrad.data.sources import delimited

HEADER = "city,paid,day,zip"
ROWS = ["Oslo,1.125,2024-01-31,00123", "Köln,,2024-02-01,20345", "Oslo,3000,,00123"]
CLEAN = lines(HEADER, *ROWS)
EXPECTED = {
    "city": ["Oslo", "Köln", "Oslo"],
    "day": ["2024-01-31", "2024-02-01", None],
    "paid": [1.125, None, 3000],
    "zip": ["00123", "20345", "00123"],
}
DICTS = [dict(zip(EXPECTED, row, strict=True)) for row in zip(*EXPECTED.values(), strict=True)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1.125", "1,1250"),
        lines("paid", 'Claims, as of "May', ",,,", HEADER, *ROWS),
        lines(*('"' + row.replace(",", '","') + '"' for row in [HEADER, *ROWS])),
        lines(HEADER, ROWS[0], ",,,", " ", "\ufeff" + HEADER, *ROWS[1:], " , , , ", ""),
        lines(*map(json.dumps, DICTS)),
        json.dumps({"data": DICTS}, indent=1),
    ],
)
@pytest.mark.parametrize("block", [20, 1000])
def test_text_files(tmp_path, monkeypatch, content, block):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block)
    assert contents(read_table(saved(tmp_path, content, "t.txt"), needed=["PAID"])) == EXPECTED


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(*[st.text('ab,"é\n', max_size=4) | st.just("x" * 70)] * 2), min_size=1),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_cells_are_those_that_csv_wrote(tmp_path_factory, rows, quoting):
    file = io.StringIO()
    csv.writer(file, quoting=quoting).writerows([("n", "p", "q"), *(("k", *x) for x in rows)])
    path = saved(tmp_path_factory.mktemp("csv"), file.getvalue())
    # Cells whose lines look like rows are refused.
    texts = [",".join(("k", *row)) for row in rows if "\n" in "".join(row)]
    assume(not any({line.count(",") for line in text.split("\n")} == {2} for text in texts))
    table = read_table(path, ignore=["p", "q"])
    assert list(zip(table.cells("p"), table.cells("q"), strict=True)) == rows


def test_prose_with_line_breaks_and_commas_is_not_taken_for_rows(tmp_path):
    path = saved(tmp_path, lines("note,paid", '"Well, yes\nand no",12', "other,3"))
    assert contents(read_table(path))["paid"] == [12, 3]


def test_rows_keep_the_users_numbers_and_totals_are_left_out(tmp_path):
    path = saved(tmp_path, lines("Title", HEADER, ROWS[0], ",,,", "", *ROWS[1:], "Total,3001,,"))
    with pytest.warns(UserWarning, match="line 8: a row of totals"):
        table = read_table(path)
    assert contents(table) == EXPECTED
    assert table.row_numbers.tolist() == [1, 3, 4]
    assert table.place(1) == f"{path}, line 6"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (lines(HEADER), "has no rows"),
        (lines(HEADER, "a,1,2,3,4"), "line 2: 5 cells under a header of 4"),
        (lines(HEADER, *ROWS, "Oslo,1"), "line 5: 2 cells under a header of 4"),
        (lines(HEADER, '"a,1,2,3'), "line 2: its quotes do not pair up"),
        (lines(HEADER, '"a,1,2,3', 'b",1,2,3'), "line 2: a quote opens a cell whose lines look"),
        (lines("paid,Paid ", "1,2"), "two columns are called 'paid'"),
        (lines("a;b", "1;2"), "no column called 'paid'; it has 'a', 'b'"),
        ('{"paid": 1}\n[2]', "line 2: a row must be an object"),
    ],
)
def test_faults(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(saved(tmp_path, content), needed=["paid"])


def test_several_files_are_joined(tmp_path):
    first = saved(tmp_path, lines(HEADER, *ROWS[:2]))
    assert contents(read_table([first, saved(tmp_path, json.dumps(DICTS[2]), "b")])) == EXPECTED
    with pytest.raises(ValueError, match=r"only one of .* has 'day'"):
        read_table([first, saved(tmp_path, lines("city,paid,zip", "a,1,2"), "b")])


def test_data_in_memory():
    typed = EXPECTED | {"day": np.array(EXPECTED["day"], "M8[s]")}
    assert contents(read_table(DICTS)) == contents(read_table(typed)) == EXPECTED
    mixed = typed | {"paid": [Decimal("1.125"), float("nan"), "3,000.0"]}
    assert contents(read_table(mixed)) == EXPECTED
    by_position = contents(read_table([list(row.values()) for row in DICTS]))
    assert list(by_position.values()) == list(EXPECTED.values())
    masked = np.ma.masked_equal([[1], [9], [2]], 9)
    assert contents(read_table(masked)) == {"x0": [1, None, 2]}
    assert contents(read_table({"age": range(5, 8)})) == {"age": [5, 6, 7]}
    with pytest.raises(ValueError, match="2 dimensions"):
        read_table(np.ones(3))


def test_workbooks(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Claims")
    for row in (["Claims"], [], list(EXPECTED)):
        sheet.append(row)
    for city, day, paid, code in (row.values() for row in DICTS):
        sheet.append([city, day and datetime.date.fromisoformat(day), paid, int(code)])
        sheet.cell(sheet.max_row, 4).number_format = "00000"
    book.save(path := tmp_path / "book.xlsx")
    table = read_table(path, needed=["paid"])
    assert (contents(table), table.place(0)) == (EXPECTED, f"{path}, row 4")
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(ValueError, match="'Claims', 'Claims Copy'; choose one"):
        read_table(path, needed=["paid"])
    assert contents(read_table(path, Reading(sheet="claims"))) == EXPECTED
    with pytest.raises(ValueError, match="not a readable workbook"):
        read_table(saved(tmp_path, path.read_bytes()[:999], "cut.xlsx"))
