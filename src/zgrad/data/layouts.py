"""What a row of training data means: a text, a prompt and its completion, a chat, or a label."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from zgrad.data.cells import as_json, as_label, as_list, as_text, is_empty
from zgrad.data.folders import SPLITS
from zgrad.data.messages import Message, as_messages, as_tools
from zgrad.data.rows import Row, plain_name, unknown_columns

T = TypeVar("T")
Layout = tuple[str, ...]  # the roles of the columns that a row needs
CHAT, PAIR, TEXT, LABELLED = ("messages",), ("prompt", "completion"), ("text",), ("text", "label")
ROLES = ("text", "text_pair", "label", "prompt", "completion", "messages")

# What ShareGPT, Alpaca and Dolly call a layout's columns.
_OTHER_NAMES: dict[Layout, list[tuple[str, ...]]] = {
    CHAT: [("conversations",), ("conversation",)],
    PAIR: [("instruction", "output"), ("instruction", "response")],
}
# Columns that change what a row means, so that each must be used, or else ignored on purpose.
_SECOND_TEXTS = ("text_pair", "sentence2", "question2", "hypothesis", "text2", "text_2", "text_b")
_PARTS_OF_A_CHAT = (
    "messages", "conversations", "conversation", "prompt", "instruction", "input", "context",
    "question", "history", "completion", "output", "response", "answer", "chosen", "rejected",
    "reasoning", "reasoning_content", "thinking", "system", "system_prompt", "tools", "text",
    "image", "images", "audio", "audios", "video", "videos",
)  # fmt: skip
_WEIGHTS = ("weight", "sample_weight", "loss_weight")
_LISTED_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from)["']\s*:""")


class _Cells:
    """A row's cells. It remembers which have been used."""

    def __init__(self, row: Row, ignored: Collection[str]) -> None:
        self._all = {name: cell for name, cell in row.cells.items() if name not in ignored}
        self.names = self._all.keys()
        self.unused = {name: cell for name, cell in self._all.items() if not is_empty(cell)}

    def take(self, name: str, convert: Callable[[Any], T]) -> T:
        self.unused.pop(name, None)
        try:
            return convert(self._all.get(name))
        except ValueError as error:
            raise ValueError(f"{name!r} {error}") from None


class RowReader:
    """Gives each row the first of `layouts` that it fills. `columns` renames some of the roles.

    Unless `strict`, it uses no column beside a layout's own, and refuses none.
    """

    def __init__(
        self,
        layouts: Sequence[Layout],
        columns: Mapping[str, str],
        ignored: Collection[str] = (),
        strict: bool = True,
    ) -> None:
        self._generates, self._strict = CHAT in layouts, strict
        self._ignored = set(map(plain_name, ignored))
        self._named = {role: plain_name(name) for role, name in columns.items()}
        for name in self._ignored & set(self._named.values()):
            raise ValueError(f"the column {name!r} cannot be both used and ignored")
        optional = set() if self._generates else {"text_pair"}
        self.forms = [
            (layout, dict(zip(layout, names, strict=True)) | self._named)
            for layout in layouts
            if columns.keys() <= {*layout, *optional}
            for names in (layout, *_OTHER_NAMES.get(layout, []) * strict)
        ]
        if not self.forms:
            flags = " with ".join(f"--{role.replace('_', '-')}-column" for role in columns)
            kinds = ", or ".join(" and ".join(layout) for layout in layouts)
            raise ValueError(f"{flags} does not apply; the data for this model must have {kinds}")
        self.wanted = [set(names.values()) for _, names in self.forms]
        self.takes_plain_text = TEXT in layouts and not columns

    def fields(self, row: Row, is_first: bool) -> dict[str, Any]:
        """Those of the row's `Record`."""
        cells = _Cells(row, self._ignored)
        fitting = [form for form in self.forms if cells.names >= {*form[1].values()}]
        if not fitting:
            missing = min((names - cells.names for names in self.wanted), key=len)
            found = unknown_columns(self.wanted, list(row.cells))
            raise ValueError(found if is_first else f"the row has no {min(missing)!r}")
        # Where tables were joined, the other layouts' cells are there too, but empty.
        layout, names = next(
            (form for form in fitting if cells.unused.keys() & form[1].values()), fitting[0]
        )
        fields = self._own_fields(cells, layout, names)
        if self._strict:
            fields["split"] = SPLITS.get(plain_name(str(cells.unused.get("split"))), "")
            self._check_unused(cells.unused, fields)
        return fields

    def _own_fields(self, cells: _Cells, layout: Layout, names: dict[str, str]) -> dict[str, Any]:
        if "text" in layout:
            fields = {"layout": layout, "text": cells.take(names["text"], as_text)}
            if layout == LABELLED:
                fields["label"] = cells.take(names["label"], as_label)
            if self._strict and not self._generates:
                fields["text_pair"] = cells.take(names.get("text_pair", "text_pair"), as_text)
            return fields
        said: dict[str, Any]
        if layout == CHAT:
            said = {"layout": CHAT, "messages": cells.take(names["messages"], as_messages)}
        else:
            said = self._pair(cells, names["prompt"], names["completion"])
        return said | self._setting(cells, said.get("messages", []))

    def _pair(self, cells: _Cells, prompt_name: str, completion_name: str) -> dict[str, Any]:
        prompt = cells.take(prompt_name, _text_or_messages)
        is_text = isinstance(prompt, str) and not isinstance(
            cells.unused.get(completion_name), list
        )
        completion = cells.take(completion_name, as_text if is_text else _text_or_messages)
        history = cells.take("history", _history) if self._strict else []
        if self._strict and isinstance(prompt, str) and prompt_name == "instruction":
            parts = prompt, cells.take("context", as_text), cells.take("input", as_text)
            prompt = "\n\n".join(filter(str.strip, parts))
        if is_text and not history:
            return {"layout": PAIR, "prompt": prompt, "completion": completion}
        before = [message | {"weight": 0} for message in [*history, *_said_by("user", prompt)]]
        return {"layout": CHAT, "messages": [*before, *_said_by("assistant", completion)]}

    def _setting(self, cells: _Cells, messages: Sequence[Message]) -> dict[str, Any]:
        """What the template shows beside the messages."""
        system, tools = cells.take("system", as_text), cells.take("tools", as_tools)
        if not self._strict:
            return {"system": system, "tools": tools or None}
        system = system or cells.take("system_prompt", as_text)
        tools += [{"type": "function", "function": x} for x in cells.take("functions", as_tools)]
        own = [message["content"] for message in messages if message["role"] == "system"]
        if system and own and system.strip() not in map(str.strip, own):
            raise ValueError("its 'system' differs from the system message among its messages")
        options = cells.take("chat_template_kwargs", _options)
        if documents := cells.take("documents", as_list):
            options["documents"] = documents
        return {"system": system, "tools": tools or None, "template_options": options}

    def _check_unused(self, unused: Mapping[str, Any], fields: Mapping[str, Any]) -> None:
        layout, label = fields["layout"], plain_name(str(unused.get("label", "")))
        if self._generates and layout == TEXT and self._named:
            return  # the user has said that this column is all
        if self._generates and layout == TEXT and label:
            raise ValueError(
                "the data has labels, but the model generates text; choose an encoder such as"
                " BERT, or give --prompt-column text --completion-column label, or --text-column"
                " text"
            )
        meaningful = {*_PARTS_OF_A_CHAT} if self._generates else {*_SECOND_TEXTS}
        doubts = [x for x in unused if x in meaningful and not _is_redundant(x, unused[x], fields)]
        if self._generates or layout == LABELLED:
            doubts += [x for x in _WEIGHTS if x in unused and as_label(str(unused[x])) != "1"]
        if self._generates and label == "false":  # it marks an answer as a bad one
            doubts.append("label")
        for name in doubts:
            use = f"--text-pair-column {name}, or " if name in _SECOND_TEXTS else ""
            raise ValueError(
                f"{name!r} may change what the row means, but would not be used; give {use}--ignore"
                f" {name} to leave it out"
            )


def _is_redundant(name: str, cell: Any, fields: Mapping[str, Any]) -> bool:
    """Whether it only repeats a part of the row, or is the whole of it written out as `text`."""
    used = [fields.get(role, "") for role in ("text", "prompt", "completion", "system")]
    used += [message["content"] for message in fields.get("messages", ())]
    if isinstance(cell, list):
        texts = (x.get("content", x.get("value")) if isinstance(x, dict) else x for x in cell)
        return all(_is_redundant(name, text, fields) for text in texts)
    text = str(cell).strip()
    if name == "text" and all(x in text for part in used for x in part.strip().split("\n\n")):
        return True
    return name not in _SECOND_TEXTS and any(text in part for part in used)


def _text_or_messages(cell: Any) -> Any:
    is_listed = isinstance(cell, list) or (isinstance(cell, str) and _LISTED_MESSAGES.match(cell))
    return as_messages(cell) if is_listed else as_text(cell)


def _said_by(role: str, said: str | list[Message]) -> list[Message]:
    return [{"role": role, "content": said}] if isinstance(said, str) else said


def _history(cell: Any) -> list[Message]:
    """Alpaca's is a list of questions, each with its answer."""
    listed = as_list(cell)
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in listed):
        return as_messages(listed)
    roles = "user", "assistant"
    return [{"role": roles[n], "content": as_text(x[n])} for x in listed for n in (0, 1)]


def _options(cell: Any) -> dict[str, Any]:
    if not isinstance(options := {} if is_empty(cell) else as_json(cell), dict):
        raise ValueError("must be an object, in JSON")
    return {name: value for name, value in options.items() if value is not None}
