"""--keep, which copies columns of the data into the results."""

import csv
import json
from pathlib import Path

from tiny_models import write_model, write_rows
from zgrad.training import finetune


def test_predict_keeps_cells_as_they_were_written(command):
    write_model("bert", "bert")
    run = finetune("bert", [{"text": "a" * n, "label": n % 2} for n in range(1, 9)], "run", steps=1)
    command("predict run --data fox.txt")
    Path("new.csv").write_text("Claim ID;text;label\n007;a long text;x\n=1+1;;y\n1.50;b;\n")
    printed = command("predict run --data new.csv --keep label", "claim id").out
    header, *rows = csv.reader(printed.splitlines())
    assert header[:4] == ["row", "input_label", "claim id", "label"]
    assert [row[:3] for row in rows] == [["1", "x", "007"], ["2", "y", "'=1+1"], ["3", "", "1.50"]]

    given = [{"text": "a"}, {"text": "b", "id": 2**60 + 1}, {"text": "c", "id": 0.123456789}]
    assert [x["id"] for x in run.predict(given, keep="id")] == ["", 2**60 + 1, "0.123456789"]
    for data in "new.csv", "fox.txt":
        assert "no column 'id'" in command(f"predict run --data {data} --keep id", status=2).err


def test_generate_keeps_json_values(command):
    write_model("llama", "llama")
    write_rows("prompts.jsonl", [{"prompt": "hi", "id": [1, 2.5]}, {"prompt": "ho"}])
    lines = command("generate llama --data prompts.jsonl --max-tokens 1 --keep id").out
    assert [json.loads(line)["id"] for line in lines.splitlines()] == [[1, 2.5], None]
    assert "--keep does not apply" in command("generate llama --keep id", status=2).err
