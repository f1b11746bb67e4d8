"""The task `dpo`. tests/parity compares it with TRL."""

import math
import shutil
from pathlib import Path

import pytest
from first_step import assert_same_gradients, first_step, shift_adapters
from run_checks import assert_same_run

import zgrad
from helpers import metrics
from launching import run_ranks
from tiny_models import BOS, EOS, write_model, write_rows
from zgrad.models.adapters.lora import without_adapters
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.training.tasks.dpo import Dpo

ROWS = [
    {"prompt": f"Is {'1' * n} odd?", "chosen": f"It is{'!' * n}", "rejected": f"It {n} not"}
    for n in range(1, 11)
]
OTHER = {"prompt": "held", "chosen": "out", "rejected": "in"}
RUN = "finetune --model llama --data rows.jsonl --batch-size 4 --lr 0.01 --steps 7 --eval-every 2"


@pytest.fixture(autouse=True)
def _model_and_rows(command):
    write_model("llama", "llama")
    write_rows("rows.jsonl", ROWS)


def said(*texts, first=0):
    roles = "user", "assistant"
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts, first)]


@pytest.mark.parametrize("family", ["llama", "mistral", "gpt2"])
def test_the_loss_and_its_gradient_follow_the_definition(family):
    folder, rows = write_model("model", family), ROWS[:3]
    options = {"no_chat_template": True, "beta": 0.5}
    loss, gradients, model = first_step(folder, rows, OTHER, shift_adapters, **options)
    base, encode = zgrad.models.load(folder), Tokenizer(folder).encode

    def gain(prompt, answer):
        ids = zgrad.tensor([[BOS, *encode(prompt + answer), EOS]])
        labels = ids.where(zgrad.arange(ids.size(1)) > len(encode(prompt)), -100)
        return (base(ids, labels=labels).loss - model(ids, labels=labels).loss) * (
            labels >= 0
        ).sum()

    model.eval().zero_grad()
    margins = [gain(x["prompt"], x["chosen"]) - gain(x["prompt"], x["rejected"]) for x in rows]
    expected = -zgrad.nn.functional.logsigmoid(0.5 * zgrad.stack(margins)).mean()
    expected.backward()
    assert loss == pytest.approx(expected.item(), abs=1e-5)
    assert loss != pytest.approx(math.log(2), abs=1e-3)
    wanted = {name: p.grad.numpy() for name, p in model.named_parameters() if p.requires_grad}
    assert_same_gradients(gradients, wanted)


def test_every_form_of_a_row_means_the_same():
    def whole(row):
        return {name: said(row["prompt"], row[name]) for name in ("chosen", "rejected")}

    forms = [
        lambda x: {k: said(text, first=k != "prompt") for k, text in x.items()},
        lambda x: x | {"prompt": said(x["prompt"])},
        whole,
        lambda x: whole(x) | {"prompt": x["prompt"]},
        lambda x: {"question": x["prompt"], "chosen": x["chosen"], "rejected": x["rejected"]},
    ]
    run = zgrad.training.finetune("llama", ROWS, "chat", steps=2, lr=0.01)
    for form in forms:
        assert run.evaluate(list(map(form, ROWS))) == run.evaluate(ROWS)
    joined = [{name: x["prompt"] + x[name] for name in ("chosen", "rejected")} for x in ROWS]
    assert run.evaluate(joined) == run.evaluate(ROWS, no_chat_template=True) != run.evaluate(ROWS)


def test_rows_that_teach_nothing_are_counted(command):
    useless = [OTHER | {"rejected": "out"}, OTHER | {"rejected": ""}, OTHER | {"prompt": "x" * 50}]
    write_rows("rows.jsonl", [*ROWS, *useless, ROWS[0] | {"split": "validation"}])
    told = command(f"{RUN} --steps 1 --max-length 40").err
    for cause in ("two answers are the same", "an empty answer", "only past --max-length 40"):
        assert cause in told


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ({"chosen": said("a", "yes"), "rejected": said("b", "no")}, "before the assistant answers"),
        ({"chosen": said("a", "yes"), "rejected": "no"}, "the other is a text"),
    ],
)
def test_answers_that_cannot_be_compared_are_refused(command, row, fault):
    write_rows("rows.jsonl", [*ROWS, row])
    told = command(RUN, status=2).err
    assert "line 11" in told
    assert fault in told


@pytest.mark.parametrize("flags", ["", "--full", "--precision bf16", "--base-dtype int8"])
def test_the_base_scores_each_row_once_even_across_a_resume(command, monkeypatch, flags):
    scored, odds = [], Dpo._odds

    def counted(task, model, batch):
        scored.extend(batch * (model is task._base))
        return odds(task, model, batch)

    monkeypatch.setattr(Dpo, "_odds", counted)
    command(f"{RUN} {flags} --save-every 5 --out whole")
    assert len(scored) == len(ROWS)
    assert metrics("whole")[0]["loss"] == pytest.approx(math.log(2), abs=1e-6)
    shutil.copytree("whole", "resumed")
    Path("resumed/checkpoints/step-000007.safetensors").unlink()
    command("finetune --resume --out resumed")
    assert len(scored) == len(ROWS)
    assert_same_run("resumed", "whole")


@pytest.mark.heavy
def test_ranks_share_the_bases_scores(command):
    command(f"{RUN} --out one")
    done = run_ranks(2, "-m", "zgrad", *f"{RUN} --out two".split())
    assert done.returncode == 0, done.stderr
    keys = "loss", "val_loss", "val_margin"
    for ours, wanted in zip(metrics("two", *keys), metrics("one", *keys), strict=True):
        assert ours == pytest.approx(wanted, abs=1e-3)


def test_a_run_and_its_exports_are_scored_against_the_base():
    run = zgrad.training.finetune("llama", ROWS, "lora", steps=4, lr=0.01)
    scores, reply = run.evaluate(ROWS), run.generate("Is 1 odd?", temperature=0, max_tokens=4)
    assert scores["accuracy"] == 1
    for format in ("hf", "peft"):
        exported = zgrad.training.load_run(run.export(format, format))
        assert exported.evaluate(ROWS) == pytest.approx(scores, abs=1e-4)
        assert exported.generate("Is 1 odd?", temperature=0, max_tokens=4) == reply


@pytest.mark.parametrize("path", ["full", "merged"])
def test_a_whole_model_needs_its_own_base(path):
    run = zgrad.training.finetune("llama", ROWS, "full", steps=2, lr=0.01, full=True)
    scores = run.evaluate(ROWS)
    run.export("hf", "merged")
    Path("llama").rename("moved")
    with pytest.raises(ValueError, match="name it with --model"):
        zgrad.training.load_run(path).evaluate(ROWS)
    assert zgrad.training.load_run(path, "moved").evaluate(ROWS) == scores
    with pytest.raises(ValueError, match=r"started from: its .* differ"):
        zgrad.training.load_run(path, "merged").evaluate(ROWS)


def test_the_base_has_none_of_the_rows_that_the_run_trains():
    model, ids = zgrad.models.load("llama"), zgrad.tensor([[1, 3, 9]])
    expected = model(ids).logits
    zgrad.models.runs.train_token_rows(zgrad.models.add_lora(model), [3])
    for parameter in zgrad.models.runs.trained_parameters(model).values():
        zgrad.nn.init.normal_(parameter)
    assert without_adapters(model)(ids).logits.equal(expected)
    assert not model(ids).logits.allclose(expected)
