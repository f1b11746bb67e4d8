"""The command line, as a user meets it."""

import csv
import json
import os
import signal
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import zgrad
from helpers import FOX, TINY, metrics, run_python
from zgrad.backends import kernels
from zgrad.formats.run_folder import RunFolder
from zgrad.testing.kernels.samplers import SAMPLERS


@pytest.mark.heavy
def test_train_learns_writes_its_folder_and_generates(command):
    out, err = command(f"train --data fox.txt {TINY} --steps 150 --lr 0.01 --save-every 40")
    rows = metrics("runs/train")
    assert [row["step"] for row in rows] == list(range(1, 151))
    assert set(rows[0]) == {"step", "loss", "lr", "tokens", "seconds"}
    assert [row["step"] for row in rows if "val_loss" in row] == [100, 150]
    assert rows[-1]["val_loss"] < 0.4
    assert f"Validation loss: {rows[-1]['val_loss']:.4f}" in out
    assert "quick brown" in out.partition("Sample:")[2]
    assert "tokens/s" in err
    assert "792 bytes to train on and 88 held out" in err
    assert sorted(os.listdir("runs/train/checkpoints")) == [
        "step-000120.safetensors",
        "step-000150.safetensors",
    ]
    assert "validation" in "".join(ElementTree.parse("runs/train/loss.svg").getroot().itertext())

    greedy = command("generate runs/train --temperature 0 --max-tokens 35 --prompt", "the quick")
    assert greedy.out == f"{FOX}\n"
    scores = json.loads(command("eval runs/train --data fox.txt --json").out)
    assert (scores["tokens"], scores["loss"] < 0.4) == (len(FOX) * 20 - 1, True)
    samples = [
        command(f"generate runs/train --temperature 3 --seed {seed}").out for seed in (1, 1, 2)
    ]
    assert samples[0] == samples[1] != samples[2]


@pytest.mark.heavy
def test_the_default_text_and_the_profile(command):
    out, _ = command(f"train {TINY} --steps 2 --profile")
    assert {
        line.split()[2] for line in out.splitlines() if line.startswith(("linear ", "adamw"))
    } == {"simd"}
    command(f"train --data fox.txt fox.txt {TINY} --epochs 2 --accumulate 4")
    assert len(metrics("runs/train-2")) == 8


@pytest.mark.heavy
def test_losses_are_bit_identical_on_any_number_of_threads(command, isa):
    for threads in (1, 2, 4):
        zgrad.set_num_threads(threads)
        size = "--layers 1 --width 64 --kv-heads 2 --max-length 60 --batch-size 12"
        command(f"train --data fox.txt {size} --steps 6 --out run{threads}")
    first, *others = (metrics(f"run{threads}", "loss", "val_loss") for threads in (1, 2, 4))
    assert others == [first, first]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("at_step", [4, 6], ids=["mid-epoch", "at an epoch's end"])
def test_a_stopped_run_resumes_bit_for_bit(command, monkeypatch, stop, at_step):
    def log_and_signal(self, row, log=RunFolder.log):
        log(self, row)
        if row["step"] == at_step:
            signal.raise_signal(stop)

    flags = f"train --data fox.txt {TINY} --steps 9"
    command(f"{flags} --out whole")
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "log", log_and_signal)
        assert "--resume" in command(f"{flags} --out parts", status=128 + stop).err
    with open("parts/metrics.jsonl", "a") as file:
        file.write('{"step": 7, "loss": 1}\n{"ste')  # as if it had then been killed
    command("train --resume --out parts")
    assert metrics("parts", "step", "loss", "lr") == metrics("whole", "step", "loss", "lr")
    final = "checkpoints/step-000009.safetensors"
    assert Path("parts", final).read_bytes() == Path("whole", final).read_bytes()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required: command"),
        ("train --data absent.txt", "absent.txt: No such file"),
        ("train --data .", "Is a directory"),
        ("train --data short.txt", "short.txt: 2 bytes"),
        ("train --data fox.txt --encoding klingon", "no text encoding called 'klingon'"),
        ("train --encoding utf-8", "needs --data"),
        ("train --steps 0", "--steps must be greater than 0"),
        ("train --lr nan", "--lr"),
        ("train --steps 1 --epochs 1", "--epochs does not apply"),
        ("train --width 30", "width of 30 does not split into 4 heads"),
        ("train --kv-heads 3", "3 key-value heads"),
        ("train --out done", "already holds a run"),
        ("train --out fox.txt", "fox.txt"),
        ("train --resume", "needs --out"),
        ("train --resume --out mistyped --save-every 5", "no run to resume"),
        ("train --resume --out done --lr 1", "has --lr"),
        ("train --resume --out done --precision bf16", "has --precision fp32, not bf16"),
        ("train --resume --out done --data fox.txt fox.txt", "text differs"),
        ("train --offload-activations fox.txt/scratch", "cannot write in fox.txt/scratch"),
        ("train --nnpa z16", "invalid choice"),
        ("train --nnpa off --nnpa-backward", "needs an NNPA or a simulator"),
        ("ops test --backend gpu", "the backends on this machine are simd"),
        ("ops perf --op matmull", "no kernel 'matmull'"),
        ("generate ./absent", "there is no folder ./absent"),
        ("generate .", "not a model's folder"),
        ("generate done --system S", "--system does not apply"),
        ("generate done --no-chat-template", "--no-chat-template does not apply"),
        ("eval done --data fox.txt --no-chat-template", "--no-chat-template does not apply"),
        ("eval done --data fox.txt --threshold 0.5", "--threshold does not apply"),
        ("eval done --data fox.txt --prompt-name query", "--prompt-name does not apply"),
        ("eval done --data fox.txt --sheet A", "--sheet does not apply"),
        ("predict done --data fox.txt", "does not classify"),
        ("export done --format hf --to out", "byte-level"),
        ("finetune --resume --out done", "a run of `zgrad train`"),
        ("generate done --temperature -1", "--temperature"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(command, line, cause):
    Path("short.txt").write_text("hi")
    if "done" in line:
        command(f"train --data fox.txt {TINY} --steps 1 --out done")
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    out, err = command(line, status=2)
    assert (out, len(err.splitlines())) == ("", 1)
    assert cause in err
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("run.json", lambda data: data[:20], "run.json is damaged"),
        (
            "run.json",
            lambda data: data.replace(b'"format_version": 3', b'"format_version": 9'),
            "upgrade",
        ),
        ("run.json", lambda data: data.replace(b"fp32", b"fp8"), "precision must be 'fp32', "),
        ("run.json", lambda data: data.replace(b'"model"', b'"other"'), "it lacks 'model'"),
        (
            "run.json",
            lambda data: data.replace(b'layers": 1', b'layers": 1.5'),
            "num_hidden_layers",
        ),
        (
            "run.json",
            lambda data: data.replace(b'"batch_size": 8', b'"batch_size": "8"'),
            "batch_size",
        ),
        ("run.json", lambda data: data.replace(b'layers": 1', b'layers": 2'), "does not belong"),
        ("checkpoints/step-000001.safetensors", lambda data: data[:-1], "truncated"),
    ],
)
def test_a_damaged_run_is_explained(command, file, damage, cause):
    command(f"train --data fox.txt {TINY} --steps 1 --out run")
    Path("run", file).write_bytes(damage(Path("run", file).read_bytes()))
    assert cause in command("generate run", status=2).err


def test_a_damaged_newest_checkpoint_gives_way_and_a_live_run_keeps_others_out(
    command, monkeypatch
):
    monkeypatch.setattr("zgrad.formats.run_folder.LOCK_PATIENCE", 0.1)
    command(f"train --data fox.txt {TINY} --steps 4 --save-every 2 --out run")
    newest = Path("run/checkpoints/step-000004.safetensors")
    whole = newest.read_bytes()
    newest.write_bytes(whole[:-9])
    with RunFolder(Path("run")).locked():
        assert "still going" in command("train --resume --out run", status=2).err
    with pytest.warns(UserWarning, match="truncated.*the checkpoint before it"):
        command("train --resume --out run")
    assert newest.read_bytes() == whole
    assert [row["step"] for row in metrics("run")] == [1, 2, 3, 4]


@pytest.mark.parametrize("steps", [1, 50])
def test_a_diverging_run_says_so(command, steps):
    line = f"train --data fox.txt {TINY} --lr 1e38 --steps {steps}"
    assert "lower --lr" in command(line, status=2).err


def test_a_model_of_nans_is_not_sampled(command):
    command(f"train --data fox.txt {TINY} --steps 1 --out run")
    (path,) = Path("run/checkpoints").iterdir()
    checkpoint = zgrad.load(path)
    checkpoint["model"]["lm_head.weight"].fill_(float("nan"))
    zgrad.save(checkpoint, path)
    assert "not finite" in command("generate run", status=2).err


@pytest.mark.heavy
def test_ops_test_passes_and_can_fail(command, monkeypatch):
    rows = command("ops test --samples 2 --output csv").out.splitlines()
    assert {"backend,op,passed,declined,failed,note", "scalar,attention,2,0,0,"} <= set(rows)

    monkeypatch.setattr(kernels.exp, "reference", np.expm1)
    out, err = command("ops test --backend scalar --op exp", status=1)
    assert "result 0 is" in out
    assert not err.endswith(" 0 do not\n")


@pytest.mark.heavy
def test_ops_perf_gives_every_kernel_a_rate(command):
    rows = list(
        csv.DictReader(command("ops perf --backend scalar --size 8 --output csv").out.splitlines())
    )
    units = {row["op"]: row["unit"] for row in rows if float(row["ms"]) > 0}
    assert set(units) == set(SAMPLERS)
    assert (units["matmul"], units["add"]) == ("GFLOP/s", "GB/s")


def test_info(command):
    facts = json.loads(command("info --json").out)
    assert (facts["byte_order"], facts["threads"]) == (sys.byteorder, zgrad.get_num_threads())
    assert facts["isa"] in command("info").out


@pytest.mark.parametrize("launcher", [["-m", "zgrad"], [Path(sys.executable).with_name("zgrad")]])
@pytest.mark.parametrize("variable", ["ZGRAD_ISA", "ZGRAD_NUM_THREADS", "ZGRAD_NNPA"])
def test_a_bad_environment_variable_is_one_line_too(launcher, variable):
    done = run_python(*launcher, "info", **{variable: "many"})
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert done.stderr.startswith(f"zgrad: {variable}")
