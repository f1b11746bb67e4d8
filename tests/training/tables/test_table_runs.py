"""`zgrad train --target`, and the commands that use its run."""

import csv
import json
import signal
import warnings
from pathlib import Path

import numpy as np
import pytest
from run_checks import assert_same_run
from table_data import SMALL, payments, write_csv

import zgrad
from helpers import metrics
from launching import run_ranks
from zgrad.training.engine.loop import Trainer

FRAUD = f"train --data pay.csv --target fraud --ignore cost customer {SMALL}"
COST = f"train --data pay.csv --target cost --ignore fraud customer {SMALL}"
EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture(autouse=True)
def _table(command):
    write_csv("pay.csv", payments())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "compile: ")
        yield


def table_of(text):
    return list(csv.DictReader(text.splitlines()))


def description(run):
    return json.loads(Path(run, "run.json").read_text())


@pytest.mark.always
def test_classes_from_training_to_explanations(command):
    said = command(f"{FRAUD} --steps 100 --eval-every 25 --out run").err
    assert "id        left out: a row id" in said
    assert "amount    number from" in said
    assert "compile" not in said
    assert "gives the target away" not in said
    assert metrics("run")[-1].keys() >= {"val_loss", "val_accuracy", "val_auc"}
    write_csv("new.csv", rows := payments(60, seed=1))
    scores = json.loads(command("eval run --data new.csv --json").out)
    assert scores["auc"] > 0.97

    found = table_of(command("predict run --data new.csv --keep id --explain").out)
    assert list(found[0])[:6] == ["row", "id", "label", "p(no)", "p(yes)", "column_1"]
    assert [(x["row"], x["id"]) for x in found] == [(f"{n + 1}", f"{1000 + n}") for n in range(60)]
    chances = [float(x[f"p({row['fraud']})"]) for x, row in zip(found, rows, strict=True)]
    assert -np.log(chances).mean() == pytest.approx(scores["loss"], abs=1e-5)
    frauds = [x for x in found if x["label"] == "yes"]
    assert {(x["column_1"], float(x["effect_1"]) > 0) for x in frauds} == {("shop", True)}
    assert {
        x["label"] for x in table_of(command("predict run --data new.csv --threshold 0").out)
    } == {"yes"}
    page = Path("run/report.html").read_text()
    assert all(x in page for x in ("two baselines", "Importance", "ROC curve", "Calibration"))


def test_a_number_keeps_its_digits(command):
    rows = [row | {"cost": 1e9 + row["cost"] / 1000} for row in payments()]
    write_csv("pay.csv", rows)
    command(f"{COST} --steps 120 --eval-every 40 --out run")
    run = zgrad.training.load_run("run")
    assert run.evaluate(rows)["r2"] > 0.95
    found = table_of(command("predict run --data pay.csv").out)
    assert list(found[0]) == ["row", "score"]
    assert [float(x["score"]) for x in found] == pytest.approx([x["cost"] for x in rows], abs=0.08)
    assert "Residuals" in Path("run/report.html").read_text()


def test_raw_records_in_any_order_with_new_and_missing_values(command):
    command(f"{FRAUD} --steps 4 --out run")
    rows = payments(5)
    rows[0]["shop"], rows[1]["shop"], rows[2]["amount"], rows[3]["amount"] = "new", "", "", 1e30
    write_csv("a.csv", rows)
    write_csv("b.csv", rows, ["shop", "noise", "amount", "day"])
    printed = command("predict run --data a.csv").out
    assert command("predict run --data b.csv").out == printed
    assert all(0 < float(row["p(yes)"]) < 1 for row in table_of(printed))
    both = table_of(command("predict run --data a.csv b.csv").out)
    assert [(row["row"], row["file"]) for row in both[4:6]] == [("5", "a.csv"), ("1", "b.csv")]


def test_nothing_is_fitted_on_the_held_out_rows(command):
    rows = payments()
    for row in rows[-20:]:
        row |= {"amount": 5000, "shop": "kiosk", "cost": 1e6}
    write_csv("changed.csv", rows)
    command(f"{COST} --time-column day --steps 3 --out a")
    command(f"{COST.replace('pay', 'changed')} --time-column day --steps 3 --out b")
    assert description("a")["model"] == description("b")["model"]
    assert "kiosk" not in Path("b/run.json").read_text()
    assert metrics("a", "loss") == metrics("b", "loss")
    assert metrics("a")[-1]["val_loss"] < metrics("b")[-1]["val_loss"]


def test_a_file_called_valid_is_validated_on(command):
    Path("data").mkdir()
    write_csv("data/train.csv", payments())
    write_csv("data/valid.csv", payments(30, seed=1))
    said = command(f"{FRAUD.replace('pay.csv', 'data')} --steps 2 --checkpoint last --out run").err
    assert "240 rows to train on and 30 held out" in said
    scores = json.loads(command("eval run --data data --json").out)
    assert scores["loss"] == pytest.approx(metrics("run")[-1]["val_loss"])


@pytest.mark.parametrize("target", ["fraud", "cost"])
def test_a_column_that_gives_the_target_away_is_named(command, target):
    leaks = {"fraud": lambda x: 20 * (x["fraud"] == "yes") or "", "cost": lambda x: x["cost"] ** 3}
    write_csv("pay.csv", [row | {"refund": leaks[target](row)} for row in payments()])
    said = command(f"train --data pay.csv --target {target} {SMALL} --dry-run").err
    assert [line.split()[2] for line in said.splitlines() if "away" in line] == ["'refund'"]


@pytest.mark.parametrize(
    ("values", "flags", "labels"),
    [
        ([0, 1], "", 2),
        ([1, 2, 3], "", 3),
        ([1, 2, 3], "--task regress", 0),
        ([0.5, 1.5, 2.5], "", 0),
        (range(12), "", 12),
        (range(20, 60), "", 0),
        (range(20, 60), "--task classify", 40),
    ],
)
def test_the_target_chooses_the_task(command, values, flags, labels):
    write_csv("t.csv", [{"x": n % 17, "y": values[n % len(values)]} for n in range(120)])
    command(f"train --data t.csv --target y {SMALL} --steps 1 --out run {flags}")
    assert len(description("run")["model"]["labels"]) == labels


@pytest.mark.parametrize("flags", ["", "--precision bf16 --accumulate 2", "--optimizer muon"])
def test_resuming_is_exact(command, monkeypatch, flags):
    line = f"{FRAUD} --steps 12 --eval-every 4 --group-column customer {flags}"
    if not flags:  # a rare class is calibrated at each validation
        write_csv("pay.csv", [x | {"fraud": x["id"] % 30 == 0} for x in payments()])
    command(f"{line} --out whole")

    def step_and_stop(self, batches, step=Trainer.take_step):
        if self.step == 4:
            signal.raise_signal(signal.SIGINT)
        return step(self, batches)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "take_step", step_and_stop)
        command(f"{line} --out parts", status=130)
    assert "not 8" in command("train --resume --out parts --members 8", status=2).err
    write_csv("other.csv", payments(seed=1))
    assert "differs" in command("train --resume --out parts --data other.csv", status=2).err
    command("train --resume --out parts")
    assert_same_run("parts", "whole")


def test_the_products_go_to_the_nnpa_and_raw_numbers_do_not(command):
    records = f"--data {EXAMPLES}/claims.dat --copybook {EXAMPLES}/claims.cpy"
    line = f"train {records} --target FRAUD {SMALL} --steps 4 --eval-every 4"
    command(f"{line} --out cpu")
    printed = command(f"{line} --nnpa sim-z16 --profile --out nnpa").out
    products = [x.split() for x in printed.splitlines() if x.startswith(("linear", "matmul"))]
    assert {x[2] for x in products if x[1] == "forward"} == {"nnpa"}
    for found, expected in zip(metrics("nnpa"), metrics("cpu"), strict=True):
        assert found["loss"] == pytest.approx(expected["loss"], rel=0.02)
    # The device's 10 bits could not tell one day from the next.
    found, expected = (
        [float(x["p(Y)"]) for x in table_of(command(f"predict cpu {records} --nnpa {mode}").out)]
        for mode in ("sim-z16", "off")
    )
    assert found == pytest.approx(expected, abs=0.002)


@pytest.mark.heavy
def test_two_ranks_take_the_same_steps_as_one(command):
    line = f"{COST} --steps 6 --eval-every 3 --dropout 0 --time-column day"
    command(f"{line} --out one")
    done = run_ranks(2, "-m", "zgrad", *line.split(), "--out", "two")
    assert (done.returncode, "compile" in done.stderr) == (0, False), done.stderr
    for found, expected in zip(metrics("two"), metrics("one"), strict=True):
        assert found == pytest.approx(expected | {"seconds": found["seconds"]}, rel=1e-3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --data pay.csv --target frod", "frod"),
        ("train --data pay.csv --target day", "is a date"),
        ("train --data pay.csv --target fraud --ignore fraud", "cannot be ignored"),
        ("train --data pay.csv --target id --task classify", "240 different values"),
        ("train --data pay.csv --target fraud --heads 2", "it is for text"),
        ("train --data pay.csv --group-column customer", "needs --target"),
        ("train --data pay.csv --target fraud --time-column noise", "line 2: 'noise' is empty"),
        ("train --data pay.csv --target fraud --width 2000000000", "needs at least"),
        ("train --target fraud", "needs --data"),
    ],
)
def test_mistakes_in_training(command, line, message):
    assert message in command(line, status=2).err.splitlines()[-1]


def test_mistakes_in_use(command):
    command(f"{FRAUD} --steps 1 --out run")
    write_csv("odd.csv", [*payments(2), payments(1)[0] | {"fraud": "maybe"}])
    write_csv("few.csv", payments(2), ["amount", "day", "noise"])
    for line, message in {
        "eval run --data odd.csv": "line 4: the label 'maybe'",
        "predict run --data few.csv": "shop",
        "predict run --data pay.csv --keep absent": "absent",
        "predict run --data pay.csv --text-column shop": "reads a table",
        "generate run --prompt Hello": "writes no text",
        "export run --format gguf --to x": "only as --format onnx",
    }.items():
        printed = command(line, status=2)
        assert (printed.out, message in printed.err) == ("", True), printed.err
