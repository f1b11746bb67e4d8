"""No input is both trained and validated on."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies

from data_files import chat_row, classifying, generating, text_row
from helpers import metrics
from tiny_models import write_model, write_rows
from zgrad.data.records import Record, Records
from zgrad.training.data.corpus import Corpus, read_texts
from zgrad.training.data.validation_split import apart_from, copy_groups, held_out, share_of
from zgrad.training.tasks.dpo import Dpo
from zgrad.training.tasks.embed import Embed

SPELLINGS = (
    str,
    str.upper,
    lambda text: f" {text}\n",
    lambda text: text.replace(" ", "\u00a0\u200b"),
)


def chat(*said):
    turns = [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(said)]
    return chat_row(messages=turns)


@given(
    strategies.lists(
        strategies.tuples(
            strategies.integers(0, 15), *map(strategies.sampled_from, (SPELLINGS, "ab"))
        ),
        min_size=1,
        max_size=60,
    ),
    strategies.integers(0, 9),
)
def test_copies_fall_on_one_side_and_no_row_is_lost(rows, seed):
    records = [
        text_row(spell(f"claim {input}"), f"{input}:{n}", label=label)
        for n, (input, spell, label) in enumerate(rows)
    ]
    spooled = Records.spooled(records)
    sides = [
        list(side)
        for side in held_out(spooled, copy_groups(classifying(None), spooled), "label", 0.3, seed)
    ]
    trained, held = ({row.place.split(":")[0] for row in side} for side in sides)
    assert not trained & held
    assert sorted(x.place for x in sides[0] + sides[1]) == sorted(x.place for x in records)
    assert trained
    assert held or len(trained) <= 2


def test_a_chat_that_goes_on_from_a_row_is_its_copy_and_one_that_opens_alike_is_not():
    training = [chat("Hi", "Yes?", "Loan", "No", "Why", "Age"), chat("Hi", "Yes?", "Card", "Sent")]
    training.append(chat_row(prompt="OPEN  hours", completion="Nine"))
    validation = [chat("Hi", "Yes?", "Loan", "Maybe"), chat("Open hours", "Ten")]
    assert list(apart_from(generating(None), *map(Records.spooled, (training, validation)))) == [
        training[1]
    ]


def test_rows_that_the_data_sets_apart_are_counted_and_kept_out_of_training(command):
    write_model("llama", "llama", num_hidden_layers=1)
    splits = {"a": "train", "b": "train", "c": "Train", "B": "validation", "d": "test"}
    write_rows("a.jsonl", ({"prompt": k, "completion": "x", "split": v} for k, v in splits.items()))
    err = command("finetune --model llama --data a.jsonl --steps 1 --out run").err
    assert "Left 1 rows out of training" in err
    assert "2 examples to train on and 1 held out" in err
    write_rows("b.jsonl", [{"prompt": "B", "completion": "x"}])
    loss = json.loads(command("eval run --data b.jsonl --json").out)["loss"]
    assert metrics("run")[-1]["val_loss"] == pytest.approx(loss)


def test_a_byte_model_does_not_validate_on_a_copy_of_a_file(command):
    Path("copy.txt").write_text(Path("fox.txt").read_text().upper())
    alone, both = (Corpus(read_texts(["fox.txt", *x], None)) for x in ([], ["copy.txt"]))
    assert both.training.tobytes() == 2 * alone.training.tobytes()
    assert both.validation.tobytes().strip() == alone.validation.tobytes().strip()


@given(strategies.lists(strategies.tuples(*[strategies.sampled_from("abcdefgh")] * 2), min_size=1))
def test_anchors_are_kept_together_only_by_reversed_pairs(pairs):
    task = object.__new__(Embed)
    rows = [Record("here", {"anchor": a, "positive": f" {b.upper()}"}) for a, b in pairs]
    groups = copy_groups(task, Records.spooled(rows))
    kin = {a: {a} for a, _ in pairs}
    for a, b in (pair for pair in pairs if pair[::-1] in pairs):
        kin |= dict.fromkeys(both := kin[a] | kin[b], both)
    for (a, _), group in zip(pairs, groups, strict=True):
        assert [x == group for x in groups] == [b in kin[a] for b, _ in pairs]


@pytest.mark.parametrize(
    ("sizes", "held"), [([1, 1, 4, 1, 1, 30], [0, 1, 3, 4]), ([9, 5, 5], [1]), ([3], [])]
)
def test_many_copies_of_one_input_do_not_swell_the_share(sizes, held):
    assert share_of(np.array(sizes), 0.1).tolist() == held


def test_a_reversed_pair_of_texts_is_left_out_of_training():
    training = [text_row("b", text_pair="A"), text_row("a", text_pair="c")]
    sides = map(Records.spooled, (training, [text_row("a", text_pair="b")]))
    assert list(apart_from(classifying(None), *sides)) == training[1:]


def test_preferences_share_a_prompt_however_their_answers_begin():
    def row(prompt, *answers):
        chosen, rejected = ({"text": f"Human: {prompt}\n\nAssistant: {x}"} for x in answers)
        return Record("here", chosen | {"rejected": rejected, "system": "", "template_options": {}})

    rows = [row("Why?", "So", "No"), row("Why?", "Well: a", "Well: b"), row("Who?", "So", "No")]
    first, second, third = copy_groups(object.__new__(Dpo), Records.spooled(rows))
    assert first == second != third
