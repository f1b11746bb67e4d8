"""A run ends on the checkpoint with the lowest validation loss."""

import json
import os
import shutil
from pathlib import Path

import pytest
from run_checks import assert_same_run

import zgrad
from helpers import TINY, metrics
from launching import run_ranks
from tiny_models import write_model, write_rows
from zgrad.training import load_run
from zgrad.training.tasks.generate import NextToken

# The validation rows have the other labels, so the longer the run learns, the worse they score.
WORSENING = "finetune --model bert --data data --lr 0.01 --steps 12 --eval-every 3 --batch-size 4"
TRAIN = f"train --data fox.txt {TINY} --steps 8 --eval-every 1"


@pytest.fixture
def worsening(command):
    write_model("bert", "bert")
    os.mkdir("data")
    for name, lengths, labels in ("train", range(1, 9), "ab"), ("valid", (9, 10), "ba"):
        rows = ({"text": "ab"[i] * n, "label": labels[i]} for n in lengths for i in (0, 1))
        write_rows(f"data/{name}.jsonl", rows)


@pytest.fixture
def scripted(monkeypatch):
    """Sets the losses that the validations will give."""

    def script(*losses):
        left = iter(losses)
        monkeypatch.setattr(NextToken, "scores", lambda *_: {"loss": next(left)})

    monkeypatch.setattr("zgrad.training.from_scratch.SAMPLE_TOKENS", 1)
    return script


def saved(folder):
    return sorted(int(path.stem[5:]) for path in Path(folder, "checkpoints").iterdir())


def losses_by_step(folder):
    return {row["step"]: row["val_loss"] for row in metrics(folder) if "val_loss" in row}


def test_every_use_of_a_fine_tune_gets_its_best_model(command, worsening):
    printed, losses = command(f"{WORSENING} --out run"), losses_by_step("run")
    best = min(losses, key=losses.get)
    assert losses[best] < losses[12] - 0.01
    assert f"Validation loss: {losses[best]:.4f}" in printed.out
    assert f"best checkpoint, from step {best}" in printed.err

    command("export run --format hf --to merged")
    for name, step in ("run", best), ("merged", best), ("run --checkpoint last", 12):
        printed = command(f"eval {name} --data data --json")
        assert json.loads(printed.out)["loss"] == pytest.approx(losses[step], abs=1e-5)
        assert (f"best checkpoint, from step {best}" in printed.err) == (name == "run")
    assert command("predict run --data data").out == command("predict merged --data data").out
    ids = zgrad.tensor([[1, 70, 71]])
    logits = [zgrad.models.load(name)(ids).logits.tolist() for name in ("run", "merged")]
    assert logits[0] == logits[1] != load_run("run", checkpoint="last").load()(ids).logits.tolist()
    assert "not a run's" in command("eval merged --data data --checkpoint last", status=2).err

    os.remove(f"run/checkpoints/step-{best:06}.safetensors")
    with pytest.warns(UserWarning, match="best checkpoint is lost"):
        assert load_run("run").evaluate("data")["loss"] == pytest.approx(losses[12], abs=1e-5)


def test_a_resumed_run_remembers_its_best_and_its_base_model(command, worsening):
    command(f"{WORSENING} --save-every 5 --out first/run")
    shutil.copytree("first/run", "run")
    os.remove("run/checkpoints/step-000012.safetensors")
    command("finetune --resume --out run")
    assert_same_run("run", "first/run")
    resumed = Path("run/report.html").read_text().replace(f">{Path.cwd()}/data/", ">data/")
    assert resumed == Path("first/run/report.html").read_text()


def test_a_run_can_end_on_its_last_checkpoint(command, worsening):
    command(f"{WORSENING} --checkpoint last --out run")
    assert saved("run") == [12]
    assert "did not keep" in command("eval run --data data --checkpoint best", status=2).err


def test_patience_counts_the_validations_since_the_best(command, scripted):
    scripted(5, 6, 4, 4.5, 7, 4)  # the last is for the report
    assert "--patience 2 ran out" in command(f"{TRAIN} --patience 2 --out run").err
    assert (list(losses_by_step("run")), saved("run")) == ([1, 2, 3, 4, 5], [3, 5])
    scripted(4)
    command("train --resume --out run")
    assert len(metrics("run")) == 5
    printed = command("generate run --max-tokens 1")
    assert "from step 3 (validation loss 4.0000); --checkpoint last uses step 5" in printed.err
    assert "unfinished" not in printed.err


def test_the_best_before_outlives_a_damaged_newest_checkpoint(command, scripted):
    scripted(5, 2, 3, 3, 3, 3, 3, 1)
    command(f"{TRAIN} --checkpoint best --save-every 1 --out run")
    assert saved("run") == [2, 7, 8]
    Path("run/checkpoints/step-000008.safetensors").write_bytes(b"")
    with pytest.warns(UserWarning, match="using the checkpoint before it|unfinished"):
        assert "from step 2" in command("generate run --max-tokens 1").err


@pytest.mark.heavy
def test_ranks_stop_together_and_report_on_the_best_model(worsening):
    flags = f"{WORSENING} --patience 1 --optimizer muon --shard-optimizer --out run"
    done, losses = run_ranks(2, "-m", "zgrad", *flags.split()), losses_by_step("run")
    assert done.returncode == 0, done.stderr
    assert max(losses) < 12
    assert f"Validation loss: {min(losses.values()):.4f}" in done.stdout
    assert all(f"valid.jsonl, line {n}" in Path("run/report.html").read_text() for n in range(1, 5))
