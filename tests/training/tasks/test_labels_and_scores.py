"""What `classify`, `multilabel` and `regress` read, and what they print."""

import math

import numpy as np
import pytest
from task_data import SAMPLES

from tiny_models import write_model
from zgrad.data.amounts import as_amount, decimal_mark
from zgrad.training import finetune, load_run
from zgrad.training.tasks import metrics
from zgrad.training.tasks.labels import Thresholds


def test_a_classifiers_scores():
    chances = np.array([[0.9, 0.1], [0.6, 0.4], [0.3, 0.7], [0.4, 0.6]])
    scores = metrics.classification(np.array([0, 0, 0, 1]), chances, "ab")
    assert scores.pop("classes")["a"] == {"precision": 1, "recall": 2 / 3, "f1": 0.8, "rows": 3}
    assert scores == pytest.approx(
        {
            "accuracy": 0.75,
            "f1": (0.8 + 2 / 3) / 2,
            "auc": 2 / 3,
            "average_precision": 0.5,
            "rows": 4,
        }
    )
    assert math.isnan(metrics.classification(np.zeros(4, int), chances, "ab")["auc"])


@pytest.mark.parametrize(
    ("threshold", "chances", "chosen"),
    [
        (None, [0.2, 0.3, 0.5], 2),
        ("0.25", [0.75, 0.25], 1),
        ("0.9", [0.2, 0.8], 0),
        ("A=0.1", [0.2, 0.8], 0),
        ("0.6", [0.2, 0.3, 0.5], -1),
        ("b=0.25", [0.2, 0.3, 0.5], 1),
        ("c=0.6", [0.2, 0.3, 0.5], 1),
    ],
)
def test_a_threshold_chooses_a_class(threshold, chances, chosen):
    assert Thresholds(threshold, "abc"[: len(chances)]).chosen(np.array([chances])) == [chosen]


@pytest.mark.parametrize("threshold", ["2", "nan", "", "z=0.5"])
def test_a_bad_threshold_is_refused(threshold):
    with pytest.raises(ValueError, match="--threshold must be"):
        Thresholds(threshold, "ab")


def test_a_threshold_changes_the_labels_and_their_scores(tmp_path):
    rows = SAMPLES["multilabel"].rows
    run = finetune(write_model(tmp_path / "bert", "bert"), rows, tmp_path / "run", steps=1)
    assert run.predict(["x"], threshold=0)[0]["labels"] == "law;tax;work"
    assert run.predict(["x"], threshold="1,tax=0")[0]["labels"] == "tax"
    rare = [row | {"labels": ["law"] * (n < 2)} for n, row in enumerate(rows)]
    start = finetune(tmp_path / "bert", rare, tmp_path / "rare", steps=1, lr=1e-9)
    assert start.predict(["x"])[0]["p(law)"] == pytest.approx(2 / 24, rel=0.3)
    scores = run.evaluate(rows, threshold=0)
    assert (scores["precision"], scores["recall"]) == (0.5, 1)
    with pytest.raises(ValueError, match="a flag for each label"):
        run.evaluate([{"text": "x", "labels": [0, 1, 0]}])


def read(cells):
    amounts = list(map(as_amount, cells))
    mark = decimal_mark(enumerate(amounts))
    return [amount and amount[mark] for amount in amounts]


def test_a_column_of_numbers_is_read_in_its_own_convention():
    assert read(["1.234", "-7", "", "N/A", 2.5, "1e-3"]) == [1.234, -7, None, None, 2.5, 0.001]
    assert read(["1.234", "12,5", "1.000,25 €"]) == [1234, 12.5, 1000.25]
    assert read(["1,234", "0.5", "(20)"]) == [1234, 0.5, -20]
    for cells, cause in (
        (["1,234", "7"], "two ways"),
        (["1.5", "2,5"], "has a decimal comma"),
        (["high"], "must be a number"),
        ([1e300], "must be a number"),
    ):
        with pytest.raises(ValueError, match=cause):
            read(cells)


@pytest.mark.parametrize(("family", "unit"), [("bert", 1e4), ("llama", 1e-7)])
def test_amounts_of_any_size_are_learned_and_come_out_in_their_own_units(tmp_path, family, unit):
    rows = [{"text": f"{n} " + "ab"[n % 2] * 9, "score": (2, 9)[n % 2] * unit} for n in range(30)]
    model = write_model(tmp_path / "base", family, num_hidden_layers=1)
    rows.append({"text": "Total:", "score": 165 * unit})
    run = finetune(model, rows, tmp_path / "run", steps=40, lr=0.01, full=True)
    assert run.metrics[-1]["val_rmse"] < unit / 2
    found = load_run(run.export("hf", tmp_path / "whole")).predict(rows[:2])
    assert [row["score"] for row in found] == pytest.approx([2 * unit, 9 * unit], abs=unit / 2)
    assert run.evaluate(rows)["rows"] == 30
    assert "zgrad_scale" not in (tmp_path / "whole/config.json").read_text()
