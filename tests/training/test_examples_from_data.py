"""From users' files to the tokens that are learned."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from data_files import chat_row, classifying, generating, read, text_row
from tiny_models import BOS, EOS, TEMPLATE, write_tokenizer
from zgrad.data.chat_layouts import CHAT, TEXT
from zgrad.data.records import Records
from zgrad.data.rows import plain_name
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.training.batches import GroupedByLength
from zgrad.training.data.validation_split import held_out
from zgrad.training.examples import Example, Examples
from zgrad.training.tasks.classify import class_weights, labels_of
from zgrad.training.tasks.generate import NextToken


def test_a_chats_system_tools_weights_and_empty_turns(tmp_path):
    write_tokenizer(
        tmp_path, template="{% for tool in tools or [] %}{{ tool.name }}{% endfor %}" + TEMPLATE
    )
    messages = chat("1", "skipped", "2", "", "3", "kept").values["messages"]
    messages[1]["weight"] = 0
    row = {"messages": messages, "system": "S", "tools": '[{"name": "T"}]'}
    (record,) = read(tmp_path, "a.jsonl", json.dumps(row), [CHAT])
    (text,) = learned(Tokenizer(tmp_path), record)
    assert text.startswith("T<s><|role|>s:S</s>")
    assert text[text.index("[") :] == "[kept</s>]"


@pytest.mark.parametrize(
    ("template", "reply", "expected"),
    [
        *(
            (  # the system message joins only a last question
                "{% for m in messages %}{% if m.role == 'user' %}"
                "{{ 'S ' if loop.last }}{{ m.content }}/Q"
                "{% else %} {{ m.content }}</s>{% endif %}{% endfor %}",
                reply,
                f"S 1/Q[ {reply}</s>]",
            )
            for reply in ("Yes", "s")
        ),
        (  # the prompt opens the reasoning, and a finished turn drops it
            "{% for m in messages %}{{ m.role[0] }}:{{ m.content.split(')')[-1] }}</s>{% endfor %}"
            "{{ 'a:(' if add_generation_prompt }}",
            "(hm)No",
            "u:1</s>a:([hm)No</s>]",
        ),
    ],
)
def test_templates_that_word_a_prompt_otherwise_in_hindsight(tmp_path, template, reply, expected):
    write_tokenizer(tmp_path, template=template)
    assert learned(Tokenizer(tmp_path), chat("1", reply)) == [expected]


def test_streamed_text_comes_in_whole_characters(tokenizer):
    assert (
        "|".join(
            filter(None, tokenizer.stream(tokenizer.encode(" é鬱") + tokenizer.encode("é")[:1]))
        )
        == " |é|鬱|\ufffd"
    )


@pytest.fixture
def tokenizer(tmp_path):
    write_tokenizer(tmp_path)
    return Tokenizer(tmp_path)


def pair(prompt, completion):
    return chat_row(prompt=prompt, completion=completion)


def chat(*said):
    roles = ("user", "assistant")
    return chat_row(messages=[{"role": roles[n % 2], "content": x} for n, x in enumerate(said)])


def learned(tokenizer, record, chat=True):
    """For each sequence, its text with the learned tokens in brackets."""

    def shown(id, label):
        text = tokenizer.backend.decode([id], skip_special_tokens=False)
        return text if label == -100 else f"[{text}]"

    sequences = generating(tokenizer, 99, chat).sequences(record.values)
    return ["".join(map(shown, *sequence)).replace("][", "") for sequence in sequences]


def test_only_answers_are_learned_and_there_is_one_bos(tokenizer):
    assert learned(tokenizer, chat("hi", "a:", "hi", "yes")) == [
        "<s><|role|>u:hi</s>\n<|role|>a:[a:</s>]\n<|role|>u:hi</s>\n<|role|>a:[yes</s>]"
    ]
    assert learned(tokenizer, pair("x", "y")) == ["<s><|role|>u:x</s>\n<|role|>a:[y</s>]"]
    assert learned(tokenizer, pair("so ", "the end"), False) == ["<s>so[ the end</s>]"]
    assert learned(tokenizer, text_row("ox")) == ["<s>[ox</s>]"]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (  # the prompt is no prefix of the finished turn
            "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}</s>{% endfor %}"
            "{% if add_generation_prompt %}a:think{% endif %}",
            ["u:1</s>a:think[2</s>]", "u:1</s>a:2</s>u:3</s>a:think[4</s>]"],
        ),
        (  # only the last turn shows its reasoning
            "{% for m in messages %}{{ m.role[0] }}:"
            "{% if loop.last and m.role[0] == 'a' %}hm {% endif %}"
            "{{ m.content }}<|role|></s>{% endfor %}{% if add_generation_prompt %}a:{% endif %}",
            [
                "u:1<|role|></s>a:[hm 2<|role|>]",
                "u:1<|role|></s>a:2<|role|></s>u:3<|role|></s>a:[hm 4<|role|>]",
            ],
        ),
        (  # nothing ends a turn
            "{% for m in messages %}"
            "{%- generation %}{{ m.content }};{% endgeneration %}{% endfor %}",
            ["1;[2;</s>]", "1;2;3;[4;</s>]"],
        ),
    ],
)
def test_each_answer_follows_the_prompt_that_it_would_be_generated_from(
    tmp_path, template, expected
):
    write_tokenizer(tmp_path, template=template)
    assert learned(Tokenizer(tmp_path), chat(*"1234")) == expected


def test_padding_that_is_the_end_token_leaves_the_real_end_a_target():
    seen = []
    model = SimpleNamespace(
        _hidden_states=lambda ids, lengths: ids, _loss=lambda *x: seen.extend(x)
    )
    NextToken().loss(model, [Example([5, 6], [6, 0]), Example([5, 6, 7, 8], [6, 7, 8, 0])], 1)
    assert (seen[0][0].tolist(), seen[1][0].tolist()) == ([5, 6, 0, 0], [6, 0, -100, -100])


def test_rows_that_do_not_fit_are_truncated_or_skipped_and_counted(tokenizer):
    a, b, c = tokenizer.encode("abc")
    assert list(generating(tokenizer, 5, False).sequences(pair("ab", "c").values)) == [
        ([BOS, a, b, c, EOS], [-100, -100, -100, c, EOS])
    ]
    for length, targets, remarks in [
        (5, [-100, -100, c, EOS], []),
        (4, [-100, -100, c], ["Truncated 1 row to --max-length 4 (first: here)"]),
        (3, [], ["Skipped 1 row whose prompt fills --max-length 3 (first: here)"]),
    ]:
        task = generating(tokenizer, length, False)
        assert (
            list(task.tokenized([pair("ab", "c"), pair("a", " "), pair("a", "")]).targets)
            == targets
        )
        empty = "Skipped 2 rows with an empty prompt or no text to learn (first: here)"
        assert task.text.remarks() == [*remarks, empty]


def test_a_document_is_cut_up_and_each_token_is_a_target_once(tmp_path, tokenizer):
    text = "abcdefg klm" * 3
    examples = generating(tokenizer, 6).tokenized(read(tmp_path, "a.txt", text, [TEXT]))
    assert list(examples.targets) == [*tokenizer.encode(text), EOS]
    assert max(examples.lengths()) == 5


def test_a_classifiers_text_is_cut_inside_its_special_tokens(tmp_path):
    write_tokenizer(tmp_path, "<s> $A </s>")
    task = classifying(tokenizer := Tokenizer(tmp_path), 4, ["no", "Yes"])
    rows = [("abc", "YES"), ("hi", "0"), ("a", "")]
    examples = task.tokenized([text_row(text, label=label) for text, label in rows])
    expected = [[BOS, *tokenizer.encode(text), EOS] for text in ("ab", "hi")]
    assert [examples[n].tokens.tolist() for n in (0, 1)] == expected
    assert (examples.targets.tolist(), len(task.text.remarks())) == ([1, 0], 2)
    with pytest.raises(ValueError, match="here: the label 'maybe' is not one of the model's"):
        task.tokenized([text_row("a", label="maybe")])


def test_batches_hold_each_example_once_and_little_padding():
    lengths = np.random.default_rng(0).integers(1, 100, 403)
    examples = Examples(Example([1] * length, [number]) for number, length in enumerate(lengths))
    data = GroupedByLength(examples, 4, seed=0)

    def numbers(epoch, first_batch=0):
        return [[int(x.targets[0]) for x in batch] for batch in data.epoch(epoch, first_batch)]

    first, second = numbers(0), numbers(1)
    assert len(first) == len(data)
    assert sorted(n for batch in first for n in batch) == list(range(403))
    assert sum(len(batch) * lengths[batch].max() for batch in first) < 1.05 * lengths.sum()
    assert set(map(frozenset, first)) != set(map(frozenset, second))
    assert numbers(1, 7) == second[7:]


def test_labels_their_split_and_their_weights():
    names = ["ok"] * 30 + ["Fraud"] * 6 + ["fraud", "\uff26RAUD", "rare"]
    records = [text_row("x", f"line {n}", label=name) for n, name in enumerate(names)]
    assert labels_of(records, ["LABEL_0"]) == ["Fraud", "ok", "rare"]
    assert labels_of(records, ["RARE", "OK", "fraud"]) == ["RARE", "OK", "fraud"]
    assert labels_of([text_row("x", label=n) for n in ("10", "9", "-1")], []) == [
        "-1",
        "9",
        "10",
    ]
    assert labels_of([text_row("x", label=n) for n in "10"], ["no", "yes"]) == ["no", "yes"]
    training, validation = held_out(Records.spooled(records), np.arange(39), "label", 0.1, seed=0)
    assert sorted(x.place for x in training + validation) == sorted(x.place for x in records)
    assert sorted(plain_name(record.values["label"]) for record in validation) == [
        "fraud",
        "ok",
        "ok",
        "ok",
    ]
    assert class_weights("balanced", "ab", [3, 1]) == [2 / 3, 2]
    assert class_weights("B = 5", "ab", []) == [1, 5]
