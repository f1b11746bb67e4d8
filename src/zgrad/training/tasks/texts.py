"""The columns of a row that is a text, or a pair of texts."""

from collections.abc import Callable
from typing import Any

from zgrad.data.cells import as_text
from zgrad.data.layouts import WEIGHT_COLUMNS, Layout
from zgrad.data.records import Record

_SECOND_TEXTS = ("text_pair", "sentence2", "question2", "hypothesis", "text2", "text_2", "text_b")

TEXTS = Layout({"text": as_text}, {"text_pair": as_text}, meaningful=_SECOND_TEXTS)


def texts_with(target: str, read: Callable[[Any], Any], *other_names: str) -> Layout:
    """With a column to learn, whose cells `read` converts."""
    return Layout(
        {"text": as_text, target: read},
        TEXTS.optional,
        [("text", name) for name in other_names],
        (*_SECOND_TEXTS, *WEIGHT_COLUMNS),
    )


def texts_of(record: Record) -> list[str]:
    return [record.values["text"], *filter(None, [record.values.get("text_pair")])]
