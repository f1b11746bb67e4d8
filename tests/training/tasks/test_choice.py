"""The columns choose the task, and a doubt stops the command."""

import csv
import json
from pathlib import Path

import pytest

from tiny_models import write_model


def finetune(command, header, cells, flags="", status=0, family="bert"):
    """On a CSV file with a text for each of the cells, which fill the other columns."""
    write_model("model", family, num_hidden_layers=1)
    rows = [[f"text {n}", *[cell] * (len(header) - 1)] for n, cell in enumerate(cells * 4)]
    with open("data.csv", "w", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
    said = command(
        f"finetune --model model --data data.csv --steps 1 --out run {flags}", status=status
    )
    return said.err if status else json.loads(Path("run/run.json").read_text())


@pytest.mark.parametrize(
    ("column", "cells", "task", "labels"),
    [
        ("label", ["law;work", "work; Law", "tax"], "multilabel", ["law", "tax", "work"]),
        ("label", ["a|b", "c"], "multilabel", ["a", "b", "c"]),
        ("label", ["a, b", "a", "c"], "multilabel", ["a", "b", "c"]),
        ("label", ["['a', 'b']", '["c"]'], "multilabel", ["a", "b", "c"]),
        ("label", ["12.5", "80", "7.25"], "regress", ["score"]),
        ("label", ["$1,200", "$80", "$7"], "regress", ["score"]),
        ("label", ["100", "250", "4000"], "regress", ["score"]),
        ("labels", ["0", "1"], "classify", ["0", "1"]),
        ("category", ["a", "b"], "mask", None),
    ],
)
def test_a_doubt_names_the_task_that_settles_it(command, column, cells, task, labels):
    (line,) = finetune(command, ["text", column], cells, status=2).splitlines()
    assert f"--task {task}" in line
    assert finetune(command, ["text", column], cells, f"--task {task}")["labels"] == labels


@pytest.mark.parametrize(
    ("column", "cells", "task", "labels"),
    [
        ("Label", ["1", "2", "3", "5"], "classify", ["1", "2", "3", "5"]),
        ("label", ["Bank, east", "Bank, west"], "classify", ["Bank, east", "Bank, west"]),
        ("labels", ["Bank, east;tax", "Bank, east", ""], "multilabel", ["Bank, east", "tax"]),
        ("labels", ["['a' 'b']", "[]"], "multilabel", ["a", "b"]),
        ("id", ["7"], "mask", None),
    ],
)
def test_plain_data_needs_no_flag(command, column, cells, task, labels):
    run = finetune(command, ["text", column], cells)
    assert (run["task"], run["labels"]) == (task, labels)


def test_of_two_columns_to_learn_the_user_names_one(command):
    header, cells = ["text", "label", "score"], ["0", "1"]
    said = finetune(command, header, cells, status=2)
    assert "--task classify to learn from 'label' and 'text', or --task regress" in said
    assert finetune(command, header, cells, "--score-column label")["task"] == "regress"
