"""The synthetic claims."""

from pathlib import Path

from helpers import run_python
from table_files import contents
from zgrad.data.columns import read_table
from zgrad.data.reading import Reading

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_records_are_what_their_program_writes_and_read_as_its_csv(tmp_path):
    run_python(EXAMPLES / "claims.py", tmp_path)
    assert (tmp_path / "claims.dat").read_bytes() == (EXAMPLES / "claims.dat").read_bytes()
    records = read_table(tmp_path / "claims.dat", Reading(copybook=str(EXAMPLES / "claims.cpy")))
    rows = read_table(tmp_path / "claims.csv")
    assert records.description.columns == rows.description.columns
    assert contents(records) == contents(rows)
