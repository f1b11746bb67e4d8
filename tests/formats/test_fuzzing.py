"""Whatever a file holds, our parsers read it or refuse it in their own words."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import zgrad
from data_files import read
from fuzzing import damaged_bytes, damaged_json, only_own_refusals
from zgrad.data.chat_layouts import CHAT, TEXT
from zgrad.data.records import by_line
from zgrad.training.tasks.classify import LABELLED

MESSAGES = [{"role": "user", "content": [{"text": "hi"}]}, {"role": "assistant", "content": "é"}]
CHATS = [{"messages": MESSAGES, "system": "s", "tools": [{"a": 1}]}] * 2
ROWS = [{"text": "a\né", "label": 1}, {"text": "b", "label": "c"}]
FILES = {
    "a.txt": "one\r\ntwö\n",
    "a.csv": 'Title\ntext;label\n"a\n""b""";1\né;2\n',
    "a.tsv": 'text\tlabel\n"a" b\t1\né\t2\n',
    "a.jsonl": "\n".join(map(json.dumps, CHATS)),
    "a.json": json.dumps({"version": [1], "data": ROWS}, indent=1),
}


def test_an_accident_is_not_taken_for_a_refusal():
    with pytest.raises(ValueError, match="Expecting"), only_own_refusals():
        json.loads("")


@pytest.mark.parametrize("name", FILES)
@given(data=st.data(), encoding=st.sampled_from([None, None, "utf-16", "cp1252", "IBM-1047"]))
def test_damaged_data(tmp_path, name, data, encoding):
    content = FILES[name].encode({"IBM-1047": "cp037"}.get(encoding, encoding or "utf-8"))
    with only_own_refusals():
        layouts = (CHAT, LABELLED, TEXT)
        assert by_line(read(tmp_path, name, data.draw(damaged_bytes(content)), layouts, encoding))


@given(damaged_json(CHATS) | damaged_json(ROWS))
def test_rows_with_any_values(tmp_path, rows):
    with only_own_refusals():
        for record in read(tmp_path, "a.json", json.dumps(rows), (CHAT, LABELLED)):
            texts = [record.values.get(role, "") for role in ("text", "system")]
            texts += [x["content"] for x in record.values.get("messages", ())]
            assert "".join(texts).encode().decode() == "".join(texts)


@pytest.mark.parametrize("form", ["csv", "semicolons", "jsonl", "json"])
@given(st.lists(st.text('a"\\,;\t\n []{}é🙂'), min_size=1, max_size=4), st.integers(1, 40))
def test_any_text_comes_back_wherever_the_pieces_end(tmp_path, monkeypatch, form, texts, size):
    monkeypatch.setattr("zgrad.data.spool.PIECE_BYTES", size)
    rows, file = [{"text": text, "label": -12.5e10} for text in texts], io.StringIO()
    writer = csv.DictWriter(file, ["text", "label"], delimiter=";" if form != "csv" else ",")
    writer.writeheader()
    writer.writerows(rows)
    name, content = {
        "jsonl": ("a.jsonl", "\n".join(map(json.dumps, rows))),
        "json": ("a.json", json.dumps({"count": 1e22, "rows": rows}, ensure_ascii=False)),
    }.get(form, ("a.csv", file.getvalue()))
    found = [
        (record.values["text"], record.values["label"]) for record in read(tmp_path, name, content)
    ]
    assert found == [(text, "-125000000000") for text in texts]


@pytest.fixture(scope="module")
def state():
    """A saved state's header, and its tensors' bytes."""
    sparse, waves = zgrad.eye(2).to_sparse(), zgrad.ones(1, dtype=zgrad.complex128)
    file = io.BytesIO()
    zgrad.save({"w": zgrad.ones(2), 1: (sparse, waves, 1j, zgrad.int8, float("inf"))}, file)
    end = 8 + int.from_bytes(file.getvalue()[:8], "little")
    return json.loads(file.getvalue()[8:end]), file.getvalue()[end:]


@pytest.mark.parametrize("part", ["bytes", "header", "tree"])
@given(data=st.data())
def test_a_damaged_safetensors_file(state, part, data):
    header, tensors = state
    if part == "header":
        header = data.draw(damaged_json(header))
    elif part == "tree":
        metadata = header["__metadata__"]
        tree = json.dumps(data.draw(damaged_json(json.loads(metadata["zgrad.tree"]))))
        header = header | {"__metadata__": metadata | {"zgrad.tree": tree}}
    text = json.dumps(header).encode()
    content = len(text).to_bytes(8, "little") + text + tensors
    with only_own_refusals():
        zgrad.load(io.BytesIO(data.draw(damaged_bytes(content)) if part == "bytes" else content))
