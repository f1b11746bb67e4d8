"""A table's cells stay text, however a spreadsheet splits them."""

import csv
import io

import pytest
from hypothesis import given, strategies

from zgrad.formats.spreadsheet import csv_line
from zgrad.training.printing import print_pieces


def printed(rows):
    raw = io.TextIOWrapper(io.BytesIO(), "ascii", newline="")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.stdout", raw)
        print_pieces(f"{csv_line(row)}\n" for row in rows)
    raw.flush()
    return raw.buffer.getvalue().decode()


def cells(text, delimiter):
    return [
        x for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) for x in row
    ]


@given(strategies.text('a=@ ";,|\t\r\n', max_size=12), strategies.sampled_from(",;\t|"))
def test_no_reader_finds_a_formula(text, delimiter):
    found = cells(printed([[1, text], [2, "x"]]), delimiter)
    assert not [cell for cell in found if cell.lstrip().startswith(("=", "@"))]


def test_characters_survive_any_locale_but_no_escape_reaches_a_terminal():
    texts = ['Größe, "東京"', "a\rb\x0cc\x85d", "-5", "1;-2.5", "a=b"]
    assert cells(printed([[*texts, "\x1b[2J", "-5+A1"]]), ",") == [*texts, "\ufffd[2J", "'-5+A1"]
