"""The synthetic claims."""

from pathlib import Path

import zgrad
from helpers import run_python
from table_files import contents
from zgrad.data.columns import read_table
from zgrad.data.reading import Reading
from zgrad.training import load_run

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_records_are_what_their_program_writes_and_read_as_its_csv(tmp_path):
    run_python(EXAMPLES / "claims.py", tmp_path)
    assert (tmp_path / "claims.dat").read_bytes() == (EXAMPLES / "claims.dat").read_bytes()
    records = read_table(tmp_path / "claims.dat", Reading(copybook=str(EXAMPLES / "claims.cpy")))
    rows = read_table(tmp_path / "claims.csv")
    assert records.description.columns == rows.description.columns
    assert contents(records) == contents(rows)


def test_the_records_train_to_the_same_model_as_the_csv(command, tmp_path):
    run_python(EXAMPLES / "claims.py", tmp_path)
    sources = {"records": f"claims.dat --copybook {EXAMPLES}/claims.cpy", "rows": "claims.csv"}
    for run, data in sources.items():
        command(f"train --data {tmp_path}/{data} --target FRAUD --steps 10 --out {run}")
    records, rows = (load_run(run).load().state_dict() for run in sources)
    assert records.keys() == rows.keys()
    assert all(zgrad.equal(records[name], rows[name]) for name in records)
    expected = command(f"predict rows --data {tmp_path}/claims.csv").out
    for name in ("claims.dat", "claims.csv"):
        assert command(f"predict records --data {tmp_path}/{name}").out == expected
