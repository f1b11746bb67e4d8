"""Rows and tokens are kept on disk, and are what they would be in memory."""

import hashlib
import os
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, trainers

from data_files import (
    classifying,
    generating,
    read,
    synthetic_rows,
    synthetic_text,
)
from helpers import run_python
from tiny_models import write_tokenizer
from zgrad.data.chat_layouts import TEXT
from zgrad.data.layouts import RowReader
from zgrad.data.records import read_records
from zgrad.models.text.long_text import encode_in_pieces
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.training.batches import GroupedByLength
from zgrad.training.data.corpus import Corpus, read_texts
from zgrad.training.data.prepare import PreparedData
from zgrad.training.data.validation_split import held_out
from zgrad.training.examples import Example, Examples
from zgrad.training.tasks.classify import LABELLED
from zgrad.training.tasks.task import padded


@pytest.fixture
def tokenizer(tmp_path):
    write_tokenizer(tmp_path)
    return Tokenizer(tmp_path)


@pytest.fixture
def small_pieces(monkeypatch):
    for module in ("spool", "text"):
        monkeypatch.setattr(f"zgrad.data.{module}.PIECE_BYTES", 4096)


def prepared(tokenizer, paths, classified):
    records = read_records(
        paths, None, RowReader([LABELLED if classified else TEXT], {}, strict=False)
    )
    task = classifying(tokenizer, 16, "ab") if classified else generating(tokenizer, 16, False)
    parts = held_out(records, np.arange(len(records)), task.stratified_by, 0.1, seed=3)
    return [task.tokenized(part) for part in parts]


@pytest.mark.parametrize(
    ("names", "classified", "expected"),
    [
        ("a.jsonl", True, "e285f7ef3053e9ec"),
        ("a.jsonl b.jsonl a.jsonl", True, "3c59c122524e2fca"),
        ("a.txt b.jsonl b.txt", False, "4d377e1849617237"),
    ],
)
def test_the_split_the_tokens_and_the_batches_are_version_1s(
    tmp_path, tokenizer, small_pieces, names, classified, expected
):
    """Or else stored runs would not resume. The digests are those that version 1 gives."""
    contents = {
        "a.jsonl": synthetic_rows(600),
        "b.jsonl": synthetic_rows(40).replace("\n", ""),
        "a.txt": synthetic_text(9000),
        "b.txt": "x" * 300,
    }
    for name, content in contents.items():
        (tmp_path / name).write_text(content, "utf-8")
    training, validation = prepared(tokenizer, [tmp_path / x for x in names.split()], classified)
    digest = hashlib.sha256(b"".join([*training.as_bytes(), *validation.as_bytes()]))
    for batch in GroupedByLength(training, 8, seed=3).epoch(1, 0):
        inputs = padded([example.tokens for example in batch], tokenizer.pad_id)
        targets = padded([example.targets for example in batch], -100)
        both = inputs.tolist(), (targets[:, 0] if classified else targets).tolist()
        digest.update(repr(both).encode())
    assert digest.hexdigest()[:16] == expected


@pytest.mark.parametrize("kind", ["bytes", "digits in threes", "one long word", "word pieces"])
def test_a_text_has_the_same_tokens_in_pieces_as_whole(kind):
    text = synthetic_text(3000)
    text += "1234567" * 2000 + text + "x" * 9001 + " " * 9001 + text
    is_bpe = kind != "word pieces"
    backend = tokenizers.Tokenizer(models.BPE() if is_bpe else models.WordPiece(unk_token="?"))
    backend.pre_tokenizer = {
        "bytes": pre_tokenizers.ByteLevel(),
        "digits in threes": pre_tokenizers.Split(tokenizers.Regex(r"\d{1,3}| ?\S+?\b"), "isolated"),
        "one long word": pre_tokenizers.Metaspace(split=False),
        "word pieces": pre_tokenizers.BertPreTokenizer(),
    }[kind]
    if not is_bpe:
        backend.normalizer = normalizers.BertNormalizer()
    trainer = trainers.BpeTrainer if is_bpe else trainers.WordPieceTrainer
    samples = [text[i : i + 40] for i in range(0, len(text), 40)]
    backend.train_from_iterator(
        samples, trainer(vocab_size=90, special_tokens=["?"], show_progress=False)
    )
    pieces, whole = (text[i : i + 2500] for i in range(0, len(text), 2500)), backend.encode(text)
    parts = list(encode_in_pieces(backend.encode, pieces))
    assert [id for part in parts for id in part.ids()] == whole.ids
    assert parts[-1].ends()[-9:] == [end for _, end in whole.offsets[-9:]]
    assert len(parts) > 2


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["bytes.txt", "a.txt", "a.jsonl", "a.json", "a.csv"])
def test_memory_does_not_grow_with_the_text(tmp_path, tokenizer, small_pieces, name):
    """Of Python's and NumPy's memory, each row takes a few words, whatever its length."""

    def peak(rows):
        text = "the ox hides his 12 oxen " * 40
        objects = [f'{{"text": "{text}", "label": "a"}}'] * rows
        content = {
            ".jsonl": "\n".join(objects),
            ".json": f'{{"data": [{",".join(objects)}]}}',
            ".csv": "text,label\n" + f"{text},a\n" * rows,
        }.get(Path(name).suffix, text * rows)
        (tmp_path / name).write_text(content)
        tracemalloc.start()
        try:
            if name == "bytes.txt":
                Corpus(read_texts(tmp_path / name, None))
            else:
                prepared(tokenizer, [tmp_path / name], classified=name != "a.txt")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(30)  # what is done only once, such as compiling the template
    assert peak(300) - peak(30) < 270_000 / 3


def test_the_digest_reads_the_tokens_a_piece_at_a_time(small_pieces):
    examples = Examples([Example(range(50_000), range(50_000))])
    data = PreparedData(examples, examples, None, [], False)
    tracemalloc.start()
    try:
        data.sha256()
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


def test_documents_share_one_open_file(tmp_path, small_pieces):
    read(tmp_path, "a.txt", synthetic_text(2000), [TEXT])
    before = len(os.listdir("/dev/fd"))
    records = read_records([tmp_path / "a.txt"] * 50, None, RowReader([TEXT], {}))
    assert len(os.listdir("/dev/fd")) <= before + 1
    assert "".join(records[49].document.pieces()) == synthetic_text(2000)


@pytest.mark.heavy
def test_the_data_on_disk_vanishes_even_after_a_kill(tmp_path):
    (tmp_path / "a.txt").write_text("x" * 300_000)
    (temporary := tmp_path / "temporary").mkdir()
    program = """if True:
        import mmap, os
        from zgrad.training.data.corpus import Corpus, read_texts
        tokens = Corpus(read_texts("a.txt", None)).training
        assert isinstance(tokens.base.base.obj, mmap.mmap)
        os.kill(os.getpid(), 9)
    """
    done = run_python("-c", program, cwd=tmp_path, TMPDIR=str(temporary))
    assert (done.returncode, done.stderr, os.listdir(temporary)) == (-signal.SIGKILL, "", [])


def test_a_full_temporary_folder_is_named(command, monkeypatch):
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: open("/dev/full", "wb", 0))  # noqa: SIM115
    Path("a.txt").write_text("x" * 300_000)
    assert "No space left on device; set TMPDIR" in command("train --data a.txt", status=2).err
    assert not Path("runs").exists()
