"""Writing data files, and reading them back."""

import json
import random
from types import SimpleNamespace

from zgrad.data.layouts import RowReader
from zgrad.data.records import Record, read_records
from zgrad.training.settings import DataSettings, Usage
from zgrad.training.tasks.classify import LABELLED, Classify
from zgrad.training.tasks.generate import Generate

_WORDS = ["the", "ox", "hides", "12", "345", "of", "his", "Größe", "東京", "🙂", ",", ".\n"]


def read(folder, name, content, layouts=(LABELLED,), encoding=None, **columns):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_records([folder / name], encoding, RowReader(layouts, columns))


def text_row(text, place="here", **more):
    return Record(place, {"text": text, **more})


def chat_row(place="here", system="", tools=None, template_options=(), **said):
    """`said` is the messages, or a prompt and its completion."""
    options = dict(template_options) | ({"tools": tools} if tools else {})
    return Record(place, {**said, "system": system, "template_options": options})


def _task(kind, tokenizer, length, head, vocabulary, **data):
    """For a model of which only its sizes and its head are known."""
    model = SimpleNamespace(_context_length=10**6, _vocabulary=vocabulary, _head=head)
    model._backbone = SimpleNamespace(_longest_shared=0)
    settings = DataSettings(date="2000-01-01", strict=True, **data)
    return kind(model, tokenizer, Usage(data=settings, max_length=length, is_chat=False))


def generating(tokenizer, length=99, chat=True, vocabulary=999):
    return _task(Generate, tokenizer, length, Generate.head, vocabulary, chat_template=chat)


def classifying(tokenizer, length=99, labels=(), vocabulary=999, **data):
    head = Classify.head._replace(labels=tuple(labels))
    return _task(Classify, tokenizer, length, head, vocabulary, **data)


def synthetic_text(words, seed=0):
    return " ".join(random.Random(seed).choices(_WORDS, k=words))


def synthetic_rows(count):
    """As JSON Lines. Every seventh has no text."""
    rows = ({"text": synthetic_text(n % 7, n), "label": "abB"[n % 3]} for n in range(count))
    return "".join(f"{json.dumps(row)}\n" for row in rows)
