"""What holds for every task. A new task needs only its rows in task_data.py."""

import json
import math
import shutil
from pathlib import Path

import pytest
from run_checks import assert_same_run
from task_data import SAMPLES

import zgrad
from helpers import metrics
from launching import run_ranks
from tiny_models import write_model, write_rows
from zgrad.training import load_run
from zgrad.training.tasks import TASKS

each_task = pytest.mark.parametrize("task", TASKS)
WIDE = {"hidden_size": 64, "intermediate_size": 64}  # enough for products in 8 bits
NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


def finetune(task, family=None, steps=4, **config):
    """The start of a command, which leaves the choice of the task to the columns."""
    family = family or SAMPLES[task].families[0]
    config = {name: x for name, x in config.items() if family == "bert" or name not in NO_DROPOUT}
    write_model(f"{task}-model", family, **config)
    write_rows(f"{task}.jsonl", SAMPLES[task].rows)
    return (
        f"finetune --model {task}-model --data {task}.jsonl --steps {steps} --batch-size 5"
        " --lr 0.003 --validation-share 0.2"
    )


def losses(folder):
    return [row["loss"] for row in metrics(folder)]


def numbers(scores):
    return {name: x for name, x in scores.items() if isinstance(x, int | float)}


def flat(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in flat(item)]
    return [value]


@pytest.mark.always
@pytest.mark.parametrize(
    ("task", "family"), [(task, family) for task in TASKS for family in SAMPLES[task].families]
)
def test_it_is_chosen_trains_scores_and_predicts_and_so_does_its_export(command, task, family):
    sample, data = SAMPLES[task], f"--data {task}.jsonl"
    command(f"{finetune(task, family)} --out run")
    description = json.loads(Path("run/run.json").read_text())
    assert (description["task"], bool(description["lora"])) == (task, family == "llama")
    scores = json.loads(command(f"eval run {data} --json").out)
    for name in ("loss", *sample.metrics):
        assert math.isfinite(scores[name])
        assert f"val_{name}" in metrics("run")[-1]

    command("export run --format hf --to whole")
    exported = json.loads(command(f"eval whole {data} --json").out)
    compared = ("loss", *sample.metrics)
    assert [exported[x] for x in compared] == pytest.approx([scores[x] for x in compared], 1e-4)
    texts = ["Bob paid AC-7 in Rome.", "law and tax"]
    if not sample.predicted:
        assert "predict" in command(f"predict run {data}", status=2).err
        return
    rows = [{"text": text, "text_pair": "-"} for text in texts]
    ours, theirs = (load_run(folder).predict(rows) for folder in ("run", "whole"))
    assert [(row["row"], sample.predicted in row) for row in ours] == [(1, True), (2, True)]
    assert flat(theirs) == pytest.approx(flat(ours), abs=1e-4)


@each_task
@pytest.mark.parametrize("weights", ["--full", "--lora-rank 2 --lora-dropout 0.1"])
def test_it_learns_and_resumes_bit_for_bit(command, task, weights):
    line = f"{finetune(task, steps=6)} {weights} --save-every 3 --eval-every 3 --checkpoint last"
    command(f"{line} --out whole")
    assert metrics("whole")[2]["val_loss"] != metrics("whole")[5]["val_loss"]
    shutil.copytree("whole", "resumed")
    Path("resumed/checkpoints/step-000006.safetensors").unlink()
    command("finetune --resume --out resumed")
    assert_same_run("resumed", "whole")
    if "lora" in weights:
        command("export whole --format peft --to adapter")
        ours, theirs = (load_run(x).evaluate(SAMPLES[task].rows) for x in ("whole", "adapter"))
        assert numbers(theirs) == pytest.approx(numbers(ours), 1e-5, nan_ok=True)


@each_task
def test_lower_precisions_and_the_nnpa_only_round_its_loss(command, task):
    line = f"{finetune(task, steps=2, **WIDE, **NO_DROPOUT)} --lora-rank 2"
    command(f"{line} --out exact")
    for number, flags in enumerate(["--precision bf16", "--precision int8", "--nnpa sim-z17"]):
        command(f"{line} {flags} --out run{number}")
        assert losses(f"run{number}") != losses("exact")
        assert losses(f"run{number}") == pytest.approx(losses("exact"), rel=0.1)


@each_task
def test_a_batch_costs_no_more_than_its_rows_alone_and_scores_the_same(command, task):
    command(f"{finetune(task, steps=1)} --out run")
    run, found = load_run("run"), []
    for size in (1, 24):
        with zgrad.profile() as work:
            scores = run.evaluate(SAMPLES[task].rows, batch_size=size)
        products = sum(row.flops for row in work.rows if "attention" not in row.op)
        found.append((numbers(scores), products))
    (alone, most), (together, products) = found
    assert together == pytest.approx(alone, 1e-4, nan_ok=True)
    assert 0 < products <= most


@each_task
def test_a_dry_run_shows_what_is_learned_and_the_report_has_its_view(command, task):
    line = f"{finetune(task, steps=1)} --out run"
    assert "reads" in command(f"{line} --dry-run").out
    command(line)
    assert "Worst rows" in Path("run/report.html").read_text()


@pytest.mark.heavy
def test_three_ranks_give_one_processs_losses_and_metrics(command):
    """Some batches have fewer rows than there are ranks."""
    lines = {task: f"{finetune(task, steps=5, **NO_DROPOUT)} --batch-size 4" for task in TASKS}
    for task, line in lines.items():
        command(f"{line} --out {task}1")
    each = "import sys; from zgrad import cli; exit(max(cli.main(x.split()) for x in sys.argv[1:]))"
    done = run_ranks(3, "-c", each, *(f"{line} --out {task}3" for task, line in lines.items()))
    assert done.returncode == 0, done.stderr
    for task in TASKS:
        for row, wanted in zip(metrics(f"{task}3"), metrics(f"{task}1"), strict=True):
            assert row == pytest.approx(wanted | {"seconds": row["seconds"]}, 1e-3), task
