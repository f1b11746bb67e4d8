"""The prompts that `generate` is given, and the conversation that each of them stands for."""

import dataclasses
import os
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from zgrad.data.chat_layouts import CHAT, PROMPT, TEXT
from zgrad.data.layouts import RowReader, Values
from zgrad.data.messages import Message
from zgrad.data.records import Record, Records, by_line
from zgrad.training.options import GenerateOptions
from zgrad.training.settings import DataSettings
from zgrad.training.tasks.generate import with_system
from zgrad.training.trained.stored import read_data

# A file; or a sequence of texts, of files or of rows.
Prompts = (
    os.PathLike[str] | Iterable[str] | Iterable[os.PathLike[str]] | Iterable[Mapping[str, Any]]
)


def read_prompts(prompts: Prompts, given: GenerateOptions, usual: DataSettings | None) -> Records:
    """Columns may have their usual names, or those by which the run knew them."""
    items: Any = prompts
    if not isinstance(prompts, os.PathLike) and not hasattr(prompts, "keys"):
        items = list(prompts)
        if all(isinstance(item, str) for item in items):
            given.refuse(given.for_files, "the prompts are plain texts")
            return Records(len(items), lambda n: Record(f"prompt {n + 1}", {"text": items[n]}))
    known = usual.columns if usual else {}
    layouts = [
        dataclasses.replace(layout, other_names=[*layout.other_names, [known[role]]])
        if role in known
        else layout
        for layout in (CHAT, PROMPT, TEXT)
        for role in layout.columns
    ]
    ignored = {*(usual.ignored if usual else ()), *filter(None, [known.get("completion")])}
    ignored -= set(given.columns.values())
    reader = RowReader(
        layouts, given.columns, [*ignored, *(given.ignore or ())], kept=given.keep or ()
    )
    return by_line(read_data(items, reader, given))


def own_text(values: Values) -> str | None:
    """A row's prompt, unless that is a list of messages."""
    text: str | None = values.get("text", values.get("prompt"))
    return text


def plain_prompt(values: Values) -> str:
    """For a model that has no chat template."""
    if (text := own_text(values)) is None:
        raise ValueError("messages need a chat template; give prompts instead")
    for name in (*filter(values.get, ["system"]), *values.get("template_options", ())):
        raise ValueError(f"its {name!r} needs a chat template")
    return text


def conversation(values: Values, system: str | None) -> list[Message]:
    """Up to the last answer, which is the model's to write. `system` serves a row that has none."""
    text = own_text(values)
    said = values["messages"] if text is None else [{"role": "user", "content": text}]
    messages = with_system({"messages": said, "system": values.get("system", "")})
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if all(message["role"] == "system" for message in messages):
        raise ValueError("it has no message to answer")
    if system is None or any(message["role"] == "system" for message in messages):
        return messages
    return [{"role": "system", "content": system}, *messages]


def check_encoding(name: str, text: str | None) -> None:
    if re.search("[\ud800-\udfff]", text or ""):
        raise ValueError(f"{name} is not valid {sys.getfilesystemencoding()}")
