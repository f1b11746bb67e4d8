"""What a row of training data means: a text, a prompt and its completion, a chat, or a label."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zgrad.data import tables
from zgrad.data.tables import Row, plain_name
from zgrad.data.text import read_text

Layout = tuple[str, ...]  # the roles of the columns that a row needs
CHAT, PAIR, TEXT, LABELLED = ("messages",), ("prompt", "completion"), ("text",), ("text", "label")
ROLES = ("text", "label", "prompt", "completion", "messages")
_JSON_ROW = r'\s*\[?\{[^\n]*"(text|prompt|messages)"\s*:'
_VALIDATION_NAMES = ("valid", "validation", "val", "dev")


class Record(NamedTuple):
    place: str  # the file and the line, for messages
    layout: Layout
    text: str = ""
    label: str = ""
    prompt: str = ""
    completion: str = ""
    messages: Sequence[dict[str, Any]] = ()
    system: str = ""
    tools: list[Any] | None = None
    is_document: bool = False  # a whole file of plain text, which is cut up and not cut short


def _file_called(folder: Path, names: Sequence[str]) -> list[Path]:
    """The one such file, or none."""
    files = [
        file
        for file in sorted(folder.iterdir())
        if file.stem.lower() in names and file.suffix.lower() in (*tables.SUFFIXES, ".txt")
    ]
    if len(files) > 1:
        raise ValueError(f"{folder} has both {files[0].name} and {files[1].name}; keep one")
    return files


def split_files(paths: Sequence[str]) -> tuple[list[Path], list[Path]]:
    """The files to train on and, from any folders, those to validate on."""
    training, validation = [], []
    for path in map(Path, paths):
        if not path.is_dir():
            training.append(path)
            continue
        if not (found := _file_called(path, ["train"])):
            raise ValueError(f"{path} has no file called train, such as train.jsonl")
        training += found
        validation += _file_called(path, _VALIDATION_NAMES)
    return training, validation


def file_to_test(path: Path) -> Path:
    """A file itself; of a folder, its validation file or else its test file."""
    if not path.is_dir():
        return path
    for found in _file_called(path, _VALIDATION_NAMES) or _file_called(path, ["test"]):
        return found
    raise ValueError(f"{path} has no file called valid or test; name the file to read")


def read_records(
    files: Sequence[Path],
    encoding: str | None,
    layouts: Sequence[Layout],
    columns: Mapping[str, str],
) -> list[Record]:
    """Each file takes the first of `layouts` that fits it. `columns` renames some of the roles."""
    usable = [layout for layout in layouts if columns.keys() <= set(layout)]
    if not usable:
        flags = " with ".join(f"--{role}-column" for role in columns)
        kinds = ", or ".join(" and ".join(layout) for layout in layouts)
        raise ValueError(f"{flags} does not apply; the data for this model must have {kinds}")
    return [record for path in files for record in _read_file(path, encoding, usable, columns)]


def _read_file(
    path: Path, encoding: str | None, layouts: Sequence[Layout], columns: Mapping[str, str]
) -> list[Record]:
    if path.suffix.lower() not in tables.SUFFIXES:
        text = read_text(path, encoding)
        if columns or TEXT not in layouts:
            raise ValueError(
                f"{path} has no columns; a table's name ends in {', '.join(tables.SUFFIXES)}"
            )
        if re.match(_JSON_ROW, text[:10_000]):
            raise ValueError(f"{path} looks like JSON Lines; give it a name that ends in .jsonl")
        return [Record(str(path), TEXT, text, is_document=True)]
    names = [tuple(columns.get(role, role) for role in layout) for layout in layouts]
    choice, rows = tables.read_table(path, encoding, names)
    layout = layouts[choice]
    if layout == TEXT and len(layouts) > 1 and "label" in rows[0].cells:
        raise ValueError(
            f"{path} has labels, but the model generates text; choose an encoder such as BERT, or"
            " give --prompt-column text --completion-column label, or --text-column text"
        )
    return [_record(row, layout, names[choice]) for row in rows]


def _record(row: Row, layout: Layout, names: Sequence[str]) -> Record:
    readers: dict[str, Any] = {
        "label": _label,
        "messages": _messages,
        "tools": _json_list,
    }
    columns = dict(zip(layout, names, strict=True))
    if layout in (CHAT, PAIR):
        columns |= {name: name for name in ("system", "tools") if row.cells.get(name)}
    values: dict[str, Any] = {}
    for role, name in columns.items():
        try:
            read: Callable[[Any], Any] = readers.get(role, _text)
            values[role] = read(row.cells[plain_name(name)])
        except ValueError as error:
            raise ValueError(f"{row.place}: {name!r} {error}") from None
    return Record(row.place, layout, **values)


def _text(cell: Any) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list | dict):
        raise ValueError(f"must be text, not {json.dumps(cell)[:30]}")
    text = cell if isinstance(cell, str) else json.dumps(cell)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"has half of a character, {text[error.start]!r}") from None
    return text


def _label(cell: Any) -> str:
    """A spreadsheet or a data frame may have turned 1 into 1.0."""
    label = " ".join(_text(cell).split())
    whole, point, fraction = label.partition(".")
    return whole if point and whole.lstrip("-").isdigit() and set(fraction) == {"0"} else label


def _json_list(cell: Any) -> list[Any]:
    if isinstance(cell, str) and cell.strip():  # as a CSV file must hold one
        with contextlib.suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if not isinstance(cell := cell or [], list):
        raise ValueError("must be a list, in JSON")
    return cell


def _messages(cell: Any) -> list[dict[str, Any]]:
    messages = []
    for number, message in enumerate(_json_list(cell), 1):
        named = {plain_name(k): v for k, v in message.items()} if isinstance(message, dict) else {}
        if not isinstance(named.get("role"), str) or not named.keys() & {"content", "tool_calls"}:
            raise ValueError(f"has no role or no content in message {number}")
        role, content = plain_name(named["role"]), named.get("content")
        if role not in ("system", "developer", "user", "assistant", "tool", "ipython"):
            raise ValueError(
                f"has the role {role!r}; the roles are system, user, assistant and tool"
            )
        if named.get("weight") not in (None, 0, 1):
            raise ValueError(f"has a weight other than 0 or 1 in message {number}")
        if isinstance(content, list) and all(isinstance(x, dict) and "text" in x for x in content):
            content = "".join(_text(part["text"]) for part in content)
        messages.append({**named, "role": role, "content": _text(content)})
    return messages


def lines_of(record: Record) -> list[Record]:
    """A record for each line of a document. Any other record stays as it is."""
    if not record.is_document:
        return [record]
    lines = enumerate(record.text.rstrip("\n").split("\n"), 1)
    return [Record(f"{record.place}, line {number}", TEXT, line) for number, line in lines]
