"""The optimizer's flags, --config and --dry-run."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from run_checks import assert_same_run

import zgrad
from helpers import TINY, metrics
from tiny_models import write_model, write_rows
from zgrad.training import finetune, train

TRAIN = f"train --data fox.txt {TINY}"


@pytest.fixture(autouse=True)
def _no_sample(monkeypatch):
    monkeypatch.setattr("zgrad.training.from_scratch.SAMPLE_TOKENS", 1)


def settings_of(folder):
    return json.loads(Path(folder, "run.json").read_text())["training"]


@pytest.mark.parametrize(
    ("flags", "states"),
    [
        ("", {"optimizer": "exp_avg", "muon": "momentum_buffer"}),
        ("--optimizer adamw", {"optimizer": "exp_avg"}),
        ("--optimizer sgd", {"optimizer": "momentum_buffer"}),
    ],
)
def test_each_optimizer_learns_and_resumes_exactly(command, flags, states):
    command(f"{TRAIN} {flags} --weight-decay 0.25 --steps 6 --save-every 3 --out run")
    assert metrics("run")[-1]["loss"] < metrics("run")[0]["loss"] - 0.05
    shutil.copytree("run", "resumed")
    checkpoint = zgrad.load(last := "resumed/checkpoints/step-000006.safetensors")
    assert checkpoint.keys() & {"optimizer", "muon"} == states.keys()
    for name, key in states.items():
        assert key in checkpoint[name]["state"][0]
        assert [group["weight_decay"] for group in checkpoint[name]["param_groups"]] == [0.25, 0]
    assert sum(len(checkpoint[name]["state"]) for name in states) == len(checkpoint["model"])
    os.remove(last)
    command("train --resume --out resumed")
    assert_same_run("resumed", "run")
    assert (
        "--schedule cosine" in command("train --resume --out run --schedule linear", status=2).err
    )


@pytest.mark.parametrize(
    ("flags", "rates"),
    [
        ("--schedule linear --warm-up-share 0.4", [5, 10, 7, 4, 1]),
        ("--schedule constant --warm-up-share 0", [10] * 5),
        ("--warm-up-share 1", [2, 4, 6, 8, 10]),
    ],
)
def test_schedules(command, flags, rates):
    command(f"{TRAIN} {flags} --steps 5 --lr 0.01 --out run")
    assert [1000 * row["lr"] for row in metrics("run")] == pytest.approx(rates)


def test_a_config_gives_any_flag_and_yields_to_those_that_are_given(command):
    lines = (
        'data = ["fox.txt"]\r\nout = "run"\r\nepochs = 9\r\nbatch-size = 3\r\nmax_length = 8\r\n'
    )
    Path("a.toml").write_text(f"\ufeff{lines}layers = 1\nwidth = 16\nprofile = true", "utf-8")
    assert "matmul" in command("train --config a.toml --steps 2 --max-length 4").out
    wanted = {"steps": 2, "batch_size": 3, "max_length": 4}
    assert settings_of("run").items() >= wanted.items()
    run = train(out="other", config="a.toml", steps=2, max_length=4, profile=False)
    assert_same_run(run.path, "run")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bach-size = 2", "did you mean 'batch_size'"),
        ("steps = true", "'steps' takes a value"),
        ("steps = 0", "steps must be greater than 0"),
        ("steps = ", "Invalid value"),
        ("[training]\nsteps = 2", "[training] is a table"),
        ("save-every = 1\nsave_every = 2", "set twice"),
        ("data = [1]", "'data' must be a name in quotes"),
        ("config = 'a.toml'", "'config' is not a setting"),
    ],
)
def test_a_mistake_in_a_config_is_one_line(command, text, message):
    Path("a.toml").write_text(text)
    (line,) = command("train --config a.toml", status=2).err.splitlines()
    assert line.startswith("zgrad: a.toml: ")
    assert message in line


def test_a_dry_run_marks_what_a_chat_teaches_and_writes_nothing(command):
    write_model("llama", "llama")
    write_rows("chats.jsonl", ({"prompt": f"q{n}\x1b", "completion": f"a{n}"} for n in range(1, 9)))
    before = set(os.listdir())
    printed = command("finetune --model llama --data chats.jsonl --dry-run --out run").out
    pattern = r"chats.jsonl, line (\d)\n  reads    '.*q\1\\x1b.*'\n  learns   'a\1</s>'\n"
    assert len(re.findall(pattern, printed)) == 3
    for expected in "median", "Steps: 3,", "Expected time: about 0:00:", "Expected memory":
        assert expected in printed
    assert set(os.listdir()) == before


def test_a_dry_run_shows_labels_and_bytes(command, capsys):
    write_model("bert", "bert")
    rows = [{"text": "ab"[n < 4] * n, "label": "rare" if n < 4 else "usual"} for n in range(1, 14)]
    assert finetune("bert", rows, dry_run=True) is None
    printed = capsys.readouterr().out
    assert "'rare' (2), 'usual' (9)" in printed
    shown = re.findall(r"reads .*?([ab]).*\n  learns   '(\w+)'", printed)
    assert len(shown) == 3
    assert set(shown) <= {("a", "usual"), ("b", "rare")}
    assert re.search(r"learns   '[a-z \\]{16,17}'", command(f"{TRAIN} --dry-run").out)
    assert not Path("runs").exists()
