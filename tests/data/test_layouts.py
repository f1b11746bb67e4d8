"""What a row means, in each form that people's tools write."""

import json
from types import SimpleNamespace

import pytest

from data_files import read
from zgrad.data.chat_layouts import CHAT, COMPLETION, TEXT
from zgrad.data.layouts import RowReader
from zgrad.data.records import read_records
from zgrad.training.tasks.classify import LABELLED

ASK, REPLY = {"role": "user", "content": "Rate?"}, {"role": "assistant", "content": "Five."}
UNLEARNED = ASK | {"weight": 0}
CALL = {"type": "function", "function": {"name": "rate", "arguments": {"to": "EUR"}}}
CALLING = {"role": "assistant", "content": "", "tool_calls": [CALL]}
RESULT = {"role": "tool", "content": '{"rate": 5}'}


@pytest.fixture
def record_of(tmp_path):
    def only(row, layouts=(CHAT, COMPLETION, TEXT), **columns):
        (record,) = read(tmp_path, "a.jsonl", json.dumps(row), layouts, **columns)
        return SimpleNamespace(**record.values)

    return only


def shared(*turns):
    return {"conversations": [{"from": role, "value": text} for role, text in turns]}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (shared(("human", "Rate?"), ("gpt", "Five.")), [ASK, REPLY]),
        (
            shared(("function_call", json.dumps(CALL["function"])), ("observation", '{"rate": 5}')),
            [CALLING, RESULT],
        ),
        (
            {"prompt": [ASK, REPLY, ASK], "completion": [REPLY]},
            [UNLEARNED, REPLY | {"weight": 0}, UNLEARNED, REPLY],
        ),
        ({"prompt": json.dumps([ASK]), "completion": "Five."}, [UNLEARNED, REPLY]),
        ({"prompt": "Rate?", "completion": [CALLING]}, [UNLEARNED, CALLING]),
        (
            {"instruction": "Rate?", "output": "Five.", "history": [["Rate?", "Five."]]},
            [UNLEARNED, REPLY | {"weight": 0}, UNLEARNED, REPLY],
        ),
        ({"messages": [ASK, REPLY], "prompt": "Rate?", "completion": None, "id": 7}, [ASK, REPLY]),
        (
            {
                "messages": [
                    REPLY | dict.fromkeys(["refusal", "audio", "tool_calls"]) | {"annotations": []}
                ]
            },
            [REPLY],
        ),
        ({"messages": [{"role": "assistant", "content": None, "refusal": "Five."}]}, [REPLY]),
        ({"messages": [{"role": "assistant", "function_call": CALL["function"]}]}, [CALLING]),
        ({"messages": [{"role": "function", "content": {"rate": 5}}]}, [RESULT]),
        ({"messages": [REPLY | {"train": False}]}, [REPLY | {"weight": 0}]),
        ({"messages": [ASK | {"content": [{"type": "text", "text": "Rate?"}]}]}, [ASK]),
    ],
)
def test_every_form_of_chat_is_the_same_messages(record_of, row, expected):
    assert record_of(row).messages == expected


def test_arrows_nulls_are_dropped_and_a_callers_own_are_kept(record_of):
    call = {"function": {"name": "rate", "arguments": {"to": "EUR", "day": None}}}
    schema = {"name": "rate", "parameters": {"to": {"default": None}, "day": None}}
    calling = CALLING | {"tool_calls": [call]}
    padded = record_of({"messages": [ASK | {"tool_calls": None}, calling], "functions": [schema]})
    assert padded.messages == [ASK, CALLING]
    assert padded.template_options["tools"][0]["function"]["parameters"] == {
        "to": {"default": None}
    }
    kept = record_of({"messages": [ASK, calling]}).messages[1]["tool_calls"][0]
    assert kept["function"] == call["function"]


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"instruction": "Sum.", "input": "2, 3", "output": "5"}, "Sum.\n\n2, 3"),
        ({"instruction": "Sum.", "input": "", "output": "5", "text": "## Sum. ## 5"}, "Sum."),
        ({"Instruction": "Sum.", "context": "2, 3", "response": "5"}, "Sum.\n\n2, 3"),
        ({"messages": None, "prompt": "Sum 2, 3", "context": "2, 3", "completion": 5}, "Sum 2, 3"),
    ],
)
def test_an_instruction_comes_with_its_input(record_of, row, prompt):
    record = record_of(row)
    assert (record.prompt, record.completion) == (prompt, "5")


@pytest.mark.parametrize(
    ("more", "name"),
    [
        ({"context": "A passage"}, "context"),
        ({"text": "A passage"}, "text"),
        ({"instruction": "Be brief"}, "instruction"),
        ({"rejected": [ASK, REPLY | {"content": "Six."}]}, "rejected"),
        ({"images": [{"path": "a.png"}]}, "images"),
        ({"label": False}, "label"),
        ({"label": 0}, "label"),
        ({"input": "Five"}, "input"),  # which only the answer repeats
        ({"weight": 0.5}, "weight"),
    ],
)
def test_a_column_that_changes_the_meaning_is_refused_until_ignored(
    record_of, tmp_path, more, name
):
    with pytest.raises(ValueError, match=f"line 1: '{name}' may change .* --ignore {name}"):
        record_of({"prompt": "Rate?", "completion": "Five."} | more)
    (record,) = read_records(
        [tmp_path / "a.jsonl"], None, RowReader([CHAT, COMPLETION], {}, [name])
    )
    assert (record.values["prompt"], record.values["completion"]) == ("Rate?", "Five.")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": [ASK | {"value": "Another"}]}, "both a content and a value"),
        ({"messages": [ASK | {"content": [{"type": "image", "text": None}]}]}, "type 'image'"),
        ({"messages": [ASK, REPLY | {"loss_mask": [1]}]}, "'loss_mask'.* message 2"),
        ({"messages": [CALLING | {"tool_calls": [{}]}]}, "no function's name"),
        ({"messages": [ASK], "completion": "Five."}, "'completion' may change"),
        ({"prompt": str([ASK]), "completion": "Five."}, "'prompt' must be a list, in JSON"),
    ],
)
def test_what_cannot_be_learned_is_refused_by_name(record_of, row, cause):
    with pytest.raises(ValueError, match=cause):
        record_of(row)


def test_a_second_text_is_used_or_refused(record_of):
    row = {"text": "Rain", "label": 1}
    assert record_of(row | {"text_pair": "Wet"}, [LABELLED]).text_pair == "Wet"
    with pytest.raises(ValueError, match="--text-pair-column hypothesis"):
        record_of(row | {"hypothesis": "Rain"}, [LABELLED])
    named = record_of(row | {"hypothesis": "Wet"}, [LABELLED], text_pair="Hypothesis")
    assert named.text_pair == "Wet"
