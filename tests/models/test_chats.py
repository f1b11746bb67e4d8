"""Only a template writes control tokens, and it shows all that a row says."""

import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import models, normalizers, pre_tokenizers

from data_files import chat_row, classifying, generating, read, text_row
from tiny_models import BOS, EOS, ROLE, TEMPLATE, edit_json, write_model, write_tokenizer
from zgrad.data.chat_layouts import TEXT
from zgrad.models.text.chat import Chat
from zgrad.models.text.markers import Markers
from zgrad.models.text.template import ChatTemplate
from zgrad.models.text.tokenizer import Tokenizer

CALLS = "{% for call in m.tool_calls %}{{ call.function.name }}(ARGUMENTS){% endfor %}"
TOOL_TEMPLATE = "{{ tools | tojson if tools }}" + TEMPLATE.replace(
    "{{ m.content }}", "{{ m.content }}" + CALLS
)
AS_JSON = "{{ call.function.arguments | tojson }}"


def tokenizer_with(folder, template=TEMPLATE, added=(), **settings):
    """`added` are tokens that are not special."""
    write_tokenizer(folder, template=template, **settings)
    backend = tokenizers.Tokenizer.from_file(path := str(folder / "tokenizer.json"))
    backend.add_tokens(list(added))
    backend.save(path)
    return Tokenizer(folder)


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(arguments, content=""):
    return said(
        "assistant", content, tool_calls=[{"function": {"name": "f", "arguments": arguments}}]
    )


def chat(*messages, **fields):
    return chat_row(messages=messages, **fields)


def sequences(tokenizer, record, length=10**6):
    return list(generating(tokenizer, length).sequences(record.values))


def taught(tokenizer, record):
    ids = [id for _, labels in sequences(tokenizer, record) for id in labels if id >= 0]
    return tokenizer.backend.decode(ids, skip_special_tokens=False)


ASKED, ANSWERED = said("user", "why"), said("assistant", "so")
FRAGMENTS = ["</s>", "<|role|>", "<", "</", "s>", ">", "<|ro", "le|>", " ", "é", "\\", "1"]
TYPED = st.lists(st.sampled_from(FRAGMENTS), max_size=4).map("".join)


@pytest.fixture(scope="module")
def joining(tmp_path_factory):
    """Its template puts nothing between one field and the next."""
    template = (
        "{{ tools[0].name }}{{ note }}{% for m in messages %}{{ m.content | trim }}"
        "{{ eos_token if m.role == 'assistant' }}{% endfor %}"
    )
    return tokenizer_with(tmp_path_factory.mktemp("joining"), template)


@given(TYPED, TYPED, TYPED, TYPED, TYPED)
def test_no_field_spells_a_control_token_alone_or_with_its_neighbours(joining, a, b, c, d, e):
    messages = said("system", c), said("user", f"{d}."), said("assistant", f".{e}")
    record = chat(*messages, tools=[{"name": a}], template_options={"note": b})
    ((ids, _),) = sequences(joining, record)
    assert [id for id in ids if id <= ROLE] == ids[-1:] == [EOS]
    assert joining.backend.decode(ids) == f"{a}{b}{c.strip()}{d.lstrip()}..{e.rstrip()}"


def test_markers_stay_text_in_tools_calls_and_results(tmp_path):
    template = TOOL_TEMPLATE.replace("ARGUMENTS", AS_JSON).replace("tojson", "tojson(true)")
    tokenizer, typed = tokenizer_with(tmp_path, template), {"</s>": ["<|role|>"]}
    messages = ASKED, calling(typed), said("tool", "</s>"), ANSWERED
    ((ids, _),) = sequences(tokenizer, chat(*messages, tools=[{"name": "f", "type": typed}]))
    assert [id for id in ids if id <= ROLE] == [BOS, *[ROLE, EOS] * 4]
    assert tokenizer.backend.decode(ids).count(json.dumps(typed)) == 2


def test_markers_stay_text_without_a_template_and_are_counted(tmp_path):
    tokenizer, text = tokenizer_with(tmp_path), "a</s><s>b"
    rows = [text_row(text), chat_row(prompt="a</", completion="s><s>b")]
    for record in [*rows, *read(tmp_path, "a.txt", text, [TEXT])]:
        task = generating(tokenizer, 99, False)
        example = task.tokenized([record])[0]
        assert tokenizer.backend.decode(example.tokens.tolist(), False) == f"<s>{text}"
        assert (example.tokens[1:] > ROLE).all()
        assert example.targets[-1] == EOS
        assert "control tokens typed in 1 row" in task.text.remarks()[0]
    examples = classifying(tokenizer, 99).tokenized([text_row(text)])
    assert examples.lengths().tolist() == [1 + len(text)]


def test_added_tokens_are_text_for_a_user_and_only_tags_count_in_a_reply(tmp_path):
    template = (
        "{% for m in messages %}{{ '<' + m.role + '>' }}{{ m.content }}<end>{% endfor %}"
        "{{ '<assistant>' if add_generation_prompt }}{# <think> #}"
    )
    added = ["<user>", "<assistant>", "<end>", "<think>", "</think>", "mainframe"]
    tokenizer, text = tokenizer_with(tmp_path, template, added), "".join(added)
    ((ids, _),) = sequences(tokenizer, chat(said("user", text), said("assistant", text)))
    assert [x for x in map(tokenizer.backend.id_to_token, ids) if x in added] == [
        *("<user>", "mainframe", "<end>"),
        *("<assistant>", "<think>", "</think>", "mainframe", "<end>"),
    ]


def test_neither_a_normalizer_nor_the_vocabulary_makes_a_control_token():
    pieces = [("<unk>", 0), ("<s>", 0), *((piece, -5) for piece in "<s>▁")]
    backend = tokenizers.Tokenizer(models.Unigram(pieces, 0))
    backend.normalizer, backend.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
    backend.add_special_tokens(["<unk>", "<s>"])
    for text in ("<s>", "\uff1cs\uff1e"):
        assert 1 in backend.encode(text).ids
        assert Markers(backend, ["<unk>", "<s>"], 0).encode(text).ids == [5, 2, 3, 4]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (chat(ASKED, calling({})), "does not show the tool call in message 2"),
        (chat(ASKED, calling({}) | {"weight": 0}, ASKED, ANSWERED), "the tool call in message 2"),
        (chat(ASKED, ANSWERED, tools=[{"name": "f"}]), "does not show its tools"),
        (chat(ASKED, ANSWERED, system="why"), "does not show system message 1"),
        (chat(ASKED, ANSWERED, said("tool", "so"), ANSWERED), "does not show tool message 3"),
        (chat(ASKED, ANSWERED | {"thinking": "so"}), "the reasoning in message 2"),
        (chat(ASKED, ANSWERED, template_options={"documents": [{}]}), "no use for its 'documents'"),
        (chat(said("system", "a"), ASKED, ANSWERED, system="b"), "'system' differs"),
        (chat(ASKED, calling('{"a": ')), "arguments are not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_template_cannot_show_is_refused(tmp_path, record, cause):
    template = "{# tools #}" + TEMPLATE.replace("messages", "messages if m.role[0] in 'ua'")
    with pytest.raises(ValueError, match=cause):
        sequences(tokenizer_with(tmp_path, template), record)


@pytest.mark.parametrize(
    "shown", [AS_JSON, "{{ call.function.arguments }}", "{{ '' + call.function.arguments }}"]
)
def test_arguments_in_a_string_are_the_call_that_they_mean(tmp_path, shown):
    tokenizer = tokenizer_with(tmp_path, TOOL_TEMPLATE.replace("ARGUMENTS", shown))
    assert taught(tokenizer, chat(ASKED, calling('{"a":"\\u00e9"}'))) == 'f({"a": "é"})</s>'


def test_a_call_in_a_turn_of_its_own_is_learned_with_the_text_before_it(tmp_path):
    template = TOOL_TEMPLATE.replace("{{ call.f", "</s>{{ call.f").replace("ARGUMENTS", AS_JSON)
    record = chat(ASKED, calling({}, "wait"))
    assert taught(tokenizer_with(tmp_path, template), record) == "wait</s>f({})</s>"


def test_empty_prompts_and_answers_are_left_out_and_lost_text_is_counted(tmp_path):
    write_tokenizer(tmp_path)
    edit_json(
        tmp_path / "tokenizer.json",
        normalizer=json.loads(normalizers.BertNormalizer().__getstate__()),
    )
    tokenizer, unseen = Tokenizer(tmp_path), "\u200b"
    empty = [
        chat(ANSWERED),
        chat(said("system", "a"), said("user", " "), ANSWERED),
        chat(ASKED, said("assistant", unseen)),
        chat_row(prompt=unseen, completion="so"),
        text_row(unseen),
    ]
    task = generating(tokenizer, 99)
    assert (
        len(task.tokenized([*empty, chat(ANSWERED, ASKED, said("assistant", f"a{unseen}"))])) == 1
    )
    assert [remark.removesuffix(" (first: here)") for remark in task.text.remarks()] == [
        "Skipped 5 rows with an empty prompt or no text to learn",
        "Left out answers that are empty or have no prompt in 1 row",
        "The tokenizer drops characters of 1 row",
    ]
    assert not generating(tokenizer, 99, False).tokenized(empty[3:])


def test_unknown_tokens_are_counted_and_other_classes_are_refused(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nox\n")
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    task = classifying(Tokenizer(tmp_path), 9, vocabulary=6)
    task.tokenized([text_row("ox"), text_row("ox cart", "b")])
    assert task.text.remarks() == [
        "The tokenizer gives its unknown token for some of the text of 1 row (first: b)"
    ]
    for name in ("BertJapaneseTokenizer", "RobertaTokenizer"):
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name}))
        with pytest.raises(ValueError, match=f"tokenizer_class {name}"):
            Tokenizer(tmp_path)


def test_which_template_is_used(tmp_path):
    def prompt(**variables):
        return Chat(Tokenizer(tmp_path), [ASKED], variables).prompt()

    write_tokenizer(tmp_path, template=None)
    (tmp_path / "chat_template.json").write_text('{"chat_template": "A{{ messages[0].content }}"}')
    assert prompt() == "Awhy"
    template = "{{ tools[0] }}{{ messages[0].content }}"
    write_tokenizer(tmp_path, template=[{"name": "tool_use", "template": template}])
    assert prompt(tools=["B"]) == "Bwhy"
    with pytest.raises(ValueError, match="no default chat template, only tool_use"):
        prompt()
    write_tokenizer(tmp_path, split_special_tokens=True)
    with pytest.raises(ValueError, match="split_special_tokens"):
        prompt()


NUMBERED = (
    "{% for m in messages %}{{ loop.index }}:{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}{{ messages | length + 1 }}:{% endif %}"
)


@pytest.mark.parametrize("template", [TEMPLATE, NUMBERED], ids=["plain", "numbered"])
def test_a_long_chat_is_learned_as_its_turns_are(tmp_path, template):
    tokenizer = tokenizer_with(tmp_path, template)
    replies = [said("assistant", f"a{n}", weight=n % 3 and 1) for n in range(20)]
    record = chat(*(message for reply in replies for message in (ASKED, reply)))
    ((ids, _),) = sequences(tokenizer, record)
    whole = tokenizer.template().render(record.values["messages"], False).rstrip()
    assert ids == tokenizer.backend.encode(whole, add_special_tokens=False).ids
    assert taught(tokenizer, record) == "".join(f"a{n}</s>" for n in range(20) if n % 3)


@pytest.mark.heavy
@pytest.mark.parametrize(("length", "most"), [(64, 1600), (10**6, 30 * 1600)])
def test_a_long_chat_renders_no_more_than_a_few_times_what_is_kept(
    tmp_path, monkeypatch, length, most
):
    counts, render = [], ChatTemplate.render

    def counted(self, messages, *args, **variables):
        counts.append(len(messages))
        return render(self, messages, *args, **variables)

    monkeypatch.setattr(ChatTemplate, "render", counted)
    assert len(sequences(tokenizer_with(tmp_path), chat(*[ASKED, ANSWERED] * 800), length)) == 1
    assert sum(counts) < most


@pytest.mark.parametrize("unit", ["the ox ", "x", "</s>"])
def test_only_the_start_of_a_huge_row_is_tokenized(tmp_path, monkeypatch, unit):
    lengths, encode = [], Markers.encode
    monkeypatch.setattr(
        Markers, "encode", lambda x, text: lengths.append(len(text)) or encode(x, text)
    )
    tokenizer, huge = tokenizer_with(tmp_path), unit * (200_000 // len(unit))
    task = generating(tokenizer, 32)
    rows = [
        text_row(huge),
        chat(ASKED, said("assistant", huge)),
        chat(said("user", huge), ANSWERED),
    ]
    assert task.tokenized(rows).lengths().tolist() == [31, 31]
    assert classifying(tokenizer, 32).tokenized([text_row(huge)])
    assert sum(lengths) < len(huge) / 2


def test_a_reply_keeps_its_special_tokens_and_characters_that_come_late(tmp_path):
    tokenizer, text = tokenizer_with(tmp_path), "\ufffd" * 5 + "🙂"
    assert "".join(tokenizer.stream([ROLE, *tokenizer.encode(text)])) == f"<|role|>{text}"


def test_generate_prints_what_is_written_and_refuses_what_it_cannot_do(command, monkeypatch):
    tokenizer, prompts = Tokenizer(write_model("model", "llama")), []

    def recite(model, replies, _):
        prompts.append(list(replies[0].tokens))
        for token in [*tokenizer.encode(" a\r\x1b"), EOS]:
            yield replies[0].extend(1e3 * (np.arange(model._vocabulary) == token))

    monkeypatch.setattr("zgrad.models.text.generation._rounds", recite)
    assert command("generate model --system </s> --prompt <|role|>").out == " a\r\x1b\n"
    command("generate model --no-chat-template --prompt </s>")
    assert [[id for id in ids if id <= ROLE] for ids in prompts] == [
        [BOS, ROLE, EOS, ROLE, EOS, ROLE],
        [BOS],
    ]
    for name, value in {
        "num_beams": 4,
        "typical_p": 0.5,
        "bad_words_ids": [1],
        "top_k": "a",
    }.items():
        Path("model/generation_config.json").write_text(json.dumps({name: value}))
        assert name in command("generate model", status=2).err
