"""What earlier versions stored must keep opening. Never rewrite tests/stored; only add to it.

Each run there was stopped after step 3 of 6. The losses are those that its own version gave.
"""

import json
import shutil
from pathlib import Path

import pytest

from helpers import metrics
from zgrad.data.chat_layouts import TEXT
from zgrad.data.layouts import RowReader
from zgrad.data.records import read_records

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize(
    ("name", "data", "loss", "resumer", "final_loss"),
    [
        ("bytes", "text.txt", 5.19029, "train", 5.0305),
        ("lora", "chats.jsonl", 5.75557, "finetune", 5.7230),
        ("classifier", "classes.jsonl", 0.67434, "finetune", 0.6466),
        ("adapter", "chats.jsonl", 5.75557, None, None),
        ("bf16", "text.txt", 5.19029, "train", 5.0304),  # version 2, as is the next
        ("int4", "chats.jsonl", 5.74953, "finetune", 5.7207),
        ("tokens", "chats.jsonl", 5.73454, "finetune", 5.6989),  # version 3
        ("table", "table.csv", 0.57909, "train", 0.5593),
        ("token-adapter", "chats.jsonl", 5.73454, None, None),
    ],
)
@pytest.mark.always
def test_every_version(command, name, data, loss, resumer, final_loss):
    for version in STORED.iterdir():  # later runs use the first one's data and model
        shutil.copytree(version, ".", dirs_exist_ok=True)
    scores = json.loads(command(f"eval {name} --data {data} --json").out)
    assert scores["loss"] == pytest.approx(loss, abs=2e-5)
    if resumer:
        command(f"{resumer} --resume --out {name}")
        assert [row["step"] for row in metrics(name)] == [1, 2, 3, 4, 5, 6]
        assert metrics(name)[-1]["val_loss"] == pytest.approx(final_loss, abs=2e-4)


def test_data_that_is_now_doubted_does_not_stop_an_earlier_version_s_run(tmp_path):
    (path := tmp_path / "a.csv").write_text('text,label\nx,a\n"one,a\ntwo,b\nthree",a\n')
    with pytest.raises(ValueError, match="look like rows"):
        read_records([path], None, RowReader([TEXT], {"text": "text"}))
    with pytest.warns(UserWarning, match="look like rows"):
        assert len(read_records([path], None, RowReader([TEXT], {}, strict=False))) == 2
