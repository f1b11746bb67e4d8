"""Later records are read as the training table was."""

import json

import numpy as np
import pytest

from table_files import contents, lines, one_column, saved
from zgrad.data.columns import Description, read_table, read_table_like

STORED = """{"version": 1, "has_names": true, "missing": ["?!"], "delimiter": ";",
"spellings": {",": ",", "99/99/9999": "dmy"}, "columns": [
{"name": "ZIP-CODE", "kind": "category", "categories": ["00123", "20345"]},
{"name": "paid", "kind": "number", "categories": [], "unit": "€", "reason": ""},
{"name": "day", "kind": "date", "categories": [], "unit": "", "reason": ""},
{"name": "id", "kind": "unused", "categories": [], "unit": "", "reason": "a row id"}]}"""


def test_the_stored_form_reads_columns_in_any_order_from_any_source(tmp_path):
    description = Description.of(json.loads(STORED))
    expected = {"day": ["2024-02-01", None], "paid": [1.25, None], "ZIP-CODE": ["00123", "unseen"]}
    for data in (
        saved(tmp_path, lines("Day;extra;paid;zip_code", "01/02/2024;a;1,250;123", "?!;b;;9")),
        [{"zip code": 123, "paid": 1.25, "day": "2024-02-01"}, {"zip code": 9}],
        [["00123", "1.25 €", 20240201, 1], ["x", None, None, 2]],
    ):
        assert contents(read_table_like(data, description)) == expected


def test_a_description_survives_json(tmp_path):
    description = one_column(tmp_path, ["1,5", "2"]).description
    assert Description.of(json.loads(description.model_dump_json())) == description


@pytest.mark.parametrize(
    ("trained", "later", "delimiter", "expected"),
    [
        (["a", "1", "b"], ["1.0"], ",", ["1"]),
        (["1.5", "2"], ["007"], ",", [7]),
        (["1.5", "2"], ["2,5"], ";", [2.5]),
        (["1,234.5", "2"], ["1,250"], ",", [1250]),
        (["1234,5", "2"], ["1,250"], ",", [1.25]),
        (["01/13/2024"], ["01/02/2024"], ",", ["2024-01-02"]),
        (["01/13/2024"], ["01/02/2024", "13/02/2024"], ",", ["2024-02-01", "2024-02-13"]),
        (["True", "False"], ["1", "FALSE"], ",", ["True", "False"]),
        (["01", "1", "02"], ["001", "01", "2"], ",", ["unseen", "01", "02"]),
    ],
)
def test_a_small_file_is_not_guessed_anew(tmp_path, trained, later, delimiter, expected):
    table = one_column(tmp_path, later, one_column(tmp_path, trained), delimiter)
    assert contents(table)["x"] == expected


@pytest.mark.parametrize(
    ("trained", "later", "delimiter", "message"),
    [
        (["1.5", "2"], "1,250", ",", "two ways"),
        (["1.5", "2"], "1.250", ";", "two ways"),
        (["1,234.5", "2"], "1,250", ";", "two ways"),
        (["13/01/2024"], "1/2/2024", ",", "two ways"),
        (["2024-01-13"], "01/02/2024", ",", "two ways"),
        (["2024-01-13"], "45322", ",", "line 2: '45322' in the column 'x' is not a date"),
        (["1.5", "2"], "many", ",", "is not a number"),
        (["$1.5", "$2"], "€3", ",", "is in '€', but was in '\\$'"),
        (["1.5", "2"], "3k", ",", "is in 'k', but was plain numbers"),
    ],
)
def test_a_file_that_is_saved_another_way_is_not_misread(
    tmp_path, trained, later, delimiter, message
):
    with pytest.raises(ValueError, match=message):
        one_column(tmp_path, [later], one_column(tmp_path, trained), delimiter)


def test_a_missing_column_is_named():
    description = read_table({"a": [1, 2], "b": [3, 5]}).description
    with pytest.raises(ValueError, match="no column called 'b'; it has 'a'"):
        read_table_like({"a": [1]}, description)
    with pytest.raises(ValueError, match="has 3 columns, but training had 2"):
        read_table_like(np.ones((1, 3)), description)
    assert contents(read_table_like({"a": [1]}, description.without("B"))) == {"a": [1]}
