"""What a column is taken for, in each of its spellings."""

import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from table_files import contents, lines, one_column, saved
from zgrad.data.batches import cells_of, distinct
from zgrad.data.columns import read_table
from zgrad.data.columns.dates import read_dates
from zgrad.data.columns.numbers import read_numbers
from zgrad.data.columns.shapes import Signs
from zgrad.data.reading import Reading

quick = settings(max_examples=50, deadline=None, derandomize=True, database=None)


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-20.25", "3000", ""],
        ["1234,5", "-20,25", "3000", "n/a"],
        ["1,234.50", "(20.25)", "3,000", "NULL"],
        ["1.234,50", "20,25-", "3.000", "-"],
        ["1\u00a0234,5", "\u221220,25", "3\u202f000", "?"],
        ["1'234.5", "-20.25", "3'000", "#DIV/0!"],
        ["$1,234.50", "-$20.25", "$3,000.00", " "],
        ["USD 1234.5", "$(20.25)", "3000 USD", "NaN"],
        ["1.234,50 €", "-20,25 €", "3.000 €", "."],
        ["1234.5 kg", "-20.25 kg", "3000 kg", "NA"],
        ["1.2345e3", "-2.025E+01", "3e3", ""],
        ["+0001234.50", "-0000020.25", "+0003000.", ""],
        ["123450%", "-2025 %", "300000%", ""],
        ["\uff11\uff12\uff13\uff14.5", " " * 99 + "-20.25", "3000", ""],
    ],
)
def test_numbers_in_any_spelling(tmp_path, cells):
    assert contents(one_column(tmp_path, cells))["x"] == [1234.5, -20.25, 3000, None]


@quick
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.integers(0, 20))
def test_numbers_are_rounded_as_python_does(numbers, decimals):
    texts = [repr(x) for x in numbers] + [f"{x % 1e9:,.{decimals}f}" for x in numbers]
    expected = [float(text.replace(",", "")) for text in texts]
    assert read_numbers(cells_of(texts), ".", Signs()).tolist() == expected
    swapped = [text.translate(str.maketrans(".,", ",.")) for text in texts]
    assert read_numbers(cells_of(swapped), ",", Signs()).tolist() == expected


SPELLINGS = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y"]
SPELLINGS += ["%d %b %Y", "%d%b%Y", "%d-%b-%y", "%B %d, %Y", "%A, %d %B %Y", "%Y年%m月%d日"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_in_any_spelling(tmp_path, spelling):
    days = ["2024-01-31", "2024-02-01", "2023-12-05"]
    cells = [datetime.date.fromisoformat(day).strftime(spelling) for day in days]
    assert contents(one_column(tmp_path, [*cells, ""]))["x"] == [*days, None]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31T15:04:05",
        "2024-01-31 15:04:05.000Z",
        "2024-02-01T00:34:05+09:30",
        "2024-01-31-15.04.05.000000",
        "1/31/2024 3:04:05 PM",
        "31JAN2024:15:04:05",
        "31. Januar 2024 15:04:05",
    ],
)
def test_times(tmp_path, cell):
    assert contents(one_column(tmp_path, [cell]))["x"] == ["2024-01-31T15:04:05"]


@quick
@given(st.lists(st.datetimes(datetime.datetime(1000, 1, 1)), min_size=1))
def test_dates_as_text_and_as_values_give_the_same_bits(moments):
    typed = read_dates(np.array(moments, "M8[us]"), "dmy", Signs())
    assert typed.tolist() == read_dates(cells_of(moments), "dmy", Signs()).tolist()
    assert typed.tolist() == pytest.approx(
        [(x - datetime.datetime(1970, 1, 1)) / datetime.timedelta(1) for x in moments]
    )


@quick
@given(st.lists(st.text("ab1é", max_size=40), min_size=1, max_size=300))
def test_distinct_cells(texts):
    cells, indices = distinct(cells_of(texts))
    assert sorted(cells.tolist()) == sorted({text.encode() for text in texts})
    assert cells[indices].tolist() == [text.encode() for text in texts]


@pytest.mark.parametrize(
    ("cells", "reading", "expected"),
    [
        (["1,234", "12"], {"decimal": "."}, [1234, 12]),
        (["1,250", "12"], {"decimal": ","}, [1.25, 12]),
        (["1.250", "12"], {}, [1.25, 12]),
        (["1,250", "0,125"], {}, [1.25, 0.125]),
        (["$1,250", "$12"], {}, [1250, 12]),
        (["1,23,456", "12"], {}, [123456, 12]),
        (["01/02/2024"], {"date_order": "mdy"}, ["2024-01-02"]),
        (["01.02.2024"], {}, ["2024-02-01"]),
        (["24/01/31", "24/02/01"], {"date_order": "ymd"}, ["2024-01-31", "2024-02-01"]),
        (["20240131", "00000000", "0", "99999999"], {}, ["2024-01-31", None, None, None]),
        (["5", "-999", "Unknown"], {"missing": ["-999", "unknown"]}, [5, None, None]),
        (["007", "12", "7"], {}, ["007", "12", "7"]),
        (["4000123412341234", "4000123412341235"], {}, ["4000123412341234", "4000123412341235"]),
        (["1st", "2nd", "3rd"], {}, ["1st", "2nd", "3rd"]),
        (["0", "1"] * 3 + ["2 or more"], {}, ["0", "1"] * 3 + ["2 or more"]),
        (["Yes", " yes", "Yes", "None", "N/A"], {}, ["Yes", "Yes", "Yes", "None", None]),
        (["Ko\u0308ln", "Köln.", "Ko\u0308ln", "3."], {}, ["Köln"] * 3 + ["3."]),
        (["EU", "NA", ""], {}, ["EU", "NA", None]),
        (["Oslo", "NA", ""], {}, ["Oslo", None, None]),
    ],
)
def test_what_settles_a_column(tmp_path, cells, reading, expected):
    assert contents(one_column(tmp_path, cells, **reading))["x"] == expected


@pytest.mark.parametrize(
    ("cells", "delimiter", "message"),
    [
        (["12", "1,234"], ",", "line 3: '1,234' in the column 'x' can be read in two .*--decimal"),
        (["12", "1.234"], ";", "line 3: '1.234' .* two ways"),
        (["01/01/2024", "01/02/2024"], ",", "line 3: '01/02/2024' .*--date-order"),
        (["24/01/31", "24/02/01"], ",", "--date-order"),
        (["1.5", "2.5", "2,5"], ",", "line 4: '2,5' .* is not a number like the others"),
        (["1.5", "about 2", "3"], ",", "line 3: 'about 2' .*--missing"),
        ([*map(str, range(50)), *["unknown"] * 20], ",", "line 52: 'unknown'"),
        (["1.5", "inf", "3"], ",", "line 3: 'inf'"),
        (["1.5", "1e50"], ",", "line 3: '1e50' .* too large"),
        (["2024-01-31", "2024-02-30", "2024-03-01"], ",", "line 3: .* is not a date"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], ",", "line 4: .* is not a date"),
        (["$5", "€6"], ",", "mixes '\\$' and '€'"),
    ],
)
def test_doubt_is_refused(tmp_path, cells, delimiter, message):
    with pytest.raises(ValueError, match=message):
        one_column(tmp_path, cells, delimiter=delimiter)


def test_serial_numbers_for_dates_are_refused():
    data = {"paid on": [45322, 45323], "salary": [45322, 45323]}
    with pytest.raises(ValueError, match="row 1: '45322' in the column 'paid on' looks like"):
        read_table(data)
    assert len(read_table(data, numeric=["paid on"]).description.used) == 2


def test_other_columns_settle_a_doubt(tmp_path):
    rows = ["a;b;c;d", "1.234;2,5;01/02/2024;01/13/2024", "12;3;01/03/2024;01/14/2024"]
    found = contents(read_table(saved(tmp_path, lines(*rows))))
    assert (found["a"], found["c"]) == ([1234, 12], ["2024-01-02", "2024-01-03"])


def test_columns_that_teach_nothing_are_left_out_and_listed():
    rows = np.arange(40)
    data = {
        "n": rows[::-1] + 1,
        "CUST-NO": rows * 977,
        "name": [f"person {n}" for n in rows],
        "same": np.ones(40),
        "blank": [None] * 40,
        "secret": rows % 3,
        "income": rows * 977,
        "flag": ["Y", ""] * 20,
        "day": np.datetime64("2024-01-01") + rows,
    }
    assert read_table(data, ignore=["SECRET"]).listing() == [
        "n        left out: a row id",
        "CUST-NO  left out: a row id",
        "name     left out: a row id or free text",
        "same     left out: the same in every row",
        "blank    left out: empty",
        "secret   left out: ignored",
        "income   number from 0 to 38103",
        "flag     category with 1 value (Y), 20 missing",
        "day      date from 2024-01-01 to 2024-02-09",
    ]
    chosen = read_table(data, needed=["same"], numeric=["n"], categorical=["cust_no"]).description
    assert [chosen[x].kind for x in ("same", "n", "CUST-NO")] == ["number", "number", "category"]
    assert len(read_table(rows[:, None]).description.used) == 1


def test_any_column_can_be_read_again(tmp_path):
    path = saved(tmp_path, lines("who,y,z", "Ann,10,0.1", "ann ,2,0.2", ",10.0,0.3", "Bo,,0.4"))
    table = read_table(path, Reading(), needed=["who", "y"], ignore=["who", "z"])
    groups = table.groups("who").tolist()
    assert groups[0] == groups[1] != groups[3] != groups[2] == 0
    assert list(table.cells("who")) == ["Ann", "ann ", "", "Bo"]
    assert table.exact("z").tolist() == [0.1, 0.2, 0.3, 0.4]
    table.make_category("y")
    assert table.description["y"].categories == ["2", "10"]
    assert table.pop("y").tolist() == [1, 0, 1, -1]
