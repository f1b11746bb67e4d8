"""pandas' and Arrow's tables, and the files that they write, read as the same rows in CSV do."""

from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from table_files import contents, saved
from zgrad.data.columns import read_table

FRAME = pd.DataFrame(
    {
        "count": pd.array([1, None, 3], "Int64"),
        "card": pd.array([2**60 + 1, None, 2**60 + 2], "Int64"),
        "share": pd.array([0.5, 0.25, None], "float32"),
        "paid": [Decimal("1.125"), None, Decimal("2")],
        "city": pd.array(["Oslo", None, "Köln"], "string"),
        "grade": pd.Categorical(["b", "a", None]),
        "open": pd.array([True, None, False], "boolean"),
        "day": pd.to_datetime(["2024-01-31", None, "2024-02-01"]),
        "at": pd.to_datetime(["2024-01-31T12:00+01:00", None, "2024-01-31T00:30+01:00"]),
    },
).set_axis([7, 5, 3])
EXPECTED = {
    "at": ["2024-01-31T11:00", None, "2024-01-30T23:30"],
    "card": [str(2**60 + 1), None, str(2**60 + 2)],
    "city": ["Oslo", None, "Köln"],
    "count": [1, None, 3],
    "day": ["2024-01-31", None, "2024-02-01"],
    "grade": ["b", "a", None],
    "open": ["true", None, "false"],
    "paid": [1.125, None, 2],
    "share": [0.5, 0.25, None],
}


def test_frames_and_their_files(tmp_path):
    FRAME.to_parquet(parquet := tmp_path / "t.parquet")
    text = saved(tmp_path, FRAME.to_csv(index=False).replace("True", "true").replace("Fa", "fa"))
    for data in (FRAME, pa.Table.from_pandas(FRAME, preserve_index=False), parquet, text):
        assert contents(read_table(data)) == EXPECTED
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        read_table(saved(tmp_path, parquet.read_bytes()[:-9], "cut.parquet"))


def test_a_series_is_told_to_become_a_table():
    with pytest.raises(ValueError, match=r"2 dimensions, got the shape \(3,\)"):
        read_table(FRAME["share"])


def test_a_frames_own_categories_and_positions():
    frame = pd.DataFrame({0: pd.Categorical([10, None, 2]), 1: [1.5, 2, 3]})
    assert contents(read_table(frame)) == {"x0": ["10", None, "2"], "x1": [1.5, 2, 3]}
