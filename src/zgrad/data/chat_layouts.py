"""The layouts from which a model learns to write: a chat, a prompt and its completion, a text."""

import re
from collections.abc import Mapping
from typing import Any

from zgrad.data.cells import as_json, as_label, as_list, as_text, is_empty
from zgrad.data.layouts import Cells, Layout, Values, is_among
from zgrad.data.messages import Message, as_messages, as_tools
from zgrad.data.rows import plain_name

_ASKED = ("instruction", "input", "inputs", "context", "question")
_PARTS_OF_A_CHAT = (
    "messages", "conversations", "conversation", "prompt", *_ASKED,
    "history", "completion", "output", "response", "answer", "chosen", "rejected",
    "reasoning", "reasoning_content", "thinking", "system", "system_prompt", "tools", "text",
    "image", "images", "audio", "audios", "video", "videos",
)  # fmt: skip
_ANSWERS = "completion", "output", "response", "answer", "chosen", "rejected", "label"
_LISTED_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from)["']\s*:""")


class _Chat(Layout):
    """Gives `messages`, with a `system` message and the `template_options` to show them with."""

    def read(self, cells: Cells, names: Mapping[str, str], strict: bool) -> Values:
        values = self._said(cells, names, strict)
        system, tools = cells.take("system", as_text), cells.take("tools", as_tools)
        options = {}
        if strict:
            system = system or cells.take("system_prompt", as_text)
            functions = cells.take("functions", as_tools)
            tools += [{"type": "function", "function": function} for function in functions]
            options = cells.take("chat_template_kwargs", _options)
            options["documents"] = cells.take("documents", as_list) or options.get("documents")
        options["tools"] = tools or options.get("tools")
        given = {name: value for name, value in options.items() if value is not None}
        return values | {"system": system, "template_options": given}

    def _said(self, cells: Cells, names: Mapping[str, str], strict: bool) -> Values:
        return super().read(cells, names, strict)

    def doubts(self, unused: Values, values: Values, is_named: bool) -> list[str]:
        parts = [x for x in unused if is_among(x, _PARTS_OF_A_CHAT)]
        parts = [x for x in parts if not _repeats(x, unused[x], values)]
        label = plain_name(as_label(str(unused.get("label"))))
        is_bad_answer = label == "false" or (label == "0" and not is_named)
        return [*parts, *super().doubts(unused, values, is_named), *["label"] * is_bad_answer]


class _Completion(_Chat):
    """Gives a `prompt` and a `completion` in place of the messages, if both are just texts."""

    def _said(self, cells: Cells, names: Mapping[str, str], strict: bool) -> Values:
        prompt = cells.take(names["prompt"], _text_or_messages)
        answer = names.get("completion", "")
        has_list = isinstance(prompt, list) or isinstance(cells.all.get(answer), list)
        read = _text_or_messages if has_list else as_text
        completion = cells.take(answer, read) if answer else ""
        history = cells.take("history", _history) if strict else []
        if strict and isinstance(prompt, str) and names["prompt"] == "instruction":
            parts = prompt, cells.take("context", as_text), cells.take("input", as_text)
            prompt = "\n\n".join(filter(str.strip, parts))
        if not (has_list or history):
            return {"prompt": prompt, "completion": completion}
        before = [message | {"weight": 0} for message in [*history, *said_by("user", prompt)]]
        return {"messages": [*before, *said_by("assistant", completion)]}


class _Prompt(_Completion):
    """Gives an empty completion, for the model to write. A row's own answer is left out."""

    def doubts(self, unused: Values, values: Values, is_named: bool) -> list[str]:
        asked = {name: cell for name, cell in unused.items() if name not in _ANSWERS}
        return super().doubts(asked, values, is_named)


class _Preference(_Completion):
    """Gives the values of a row with the chosen answer, and under `rejected` those of the other.

    With no prompt, each is a whole chat or a whole `text`, and the two begin alike.
    """

    def _said(self, cells: Cells, names: Mapping[str, str], strict: bool) -> Values:
        answers = {x: cells.take(names[x], _text_or_messages) for x in ("chosen", "rejected")}
        chosen, rejected = (said_by("assistant", answer) for answer in answers.values())
        if "prompt" in names and not _have_their_prompt(cells, names["prompt"], chosen, rejected):
            read = super()._said
            sides = [read(cells, {**names, "completion": names[x]}, strict) for x in answers]
        else:
            sides = [{"text" if isinstance(x, str) else "messages": x} for x in answers.values()]
        if sides[0].keys() != sides[1].keys() and not any(map(is_empty, answers.values())):
            raise ValueError("one answer is a list of messages, but the other is a text")
        return sides[0] | {"rejected": sides[1]}


def _have_their_prompt(cells: Cells, name: str, *answers: list[Message]) -> bool:
    """UltraFeedback's answers are whole chats, and its prompt only repeats a part of them."""
    if not all(answer and answer[0]["role"] in ("system", "user") for answer in answers):
        return False
    asked = said_by("user", cells.take(name, _text_or_messages))
    said = [message["content"].strip() for message in answers[0]]
    return all(message["content"].strip() in ("", *said) for message in asked)


class _Text(_Chat):
    def read(self, cells: Cells, names: Mapping[str, str], strict: bool) -> Values:
        return self._said(cells, names, strict)

    def doubts(self, unused: Values, values: Values, is_named: bool) -> list[str]:
        if "label" in unused and not is_named:
            raise ValueError(
                "the data has labels, but the model generates text; fine-tune it with --task"
                " classify, or give --prompt-column text --completion-column label, or"
                " --text-column text"
            )
        return [] if is_named else super().doubts(unused, values, is_named)


def _repeats(name: str, cell: Any, values: Values) -> bool:
    """Whether it only repeats a part of the row, or is the whole of it written out as `text`."""
    if isinstance(cell, list):
        texts = (x.get("content", x.get("value")) if isinstance(x, dict) else x for x in cell)
        return all(_repeats(name, text, values) for text in texts)
    said = [*values.get("messages", ()), *said_by("assistant", values.get("completion", ""))]
    if name in _ASKED:  # an answer may well quote it
        said = [message for message in said if message["role"] != "assistant"]
    used = [values.get(role, "") for role in ("text", "prompt", "system")]
    used += [message["content"] for message in said]
    text = str(cell).strip()
    if name == "text" and all(x in text for part in used for x in part.strip().split("\n\n")):
        return True
    return any(text in part for part in used)


def _text_or_messages(cell: Any) -> Any:
    is_listed = isinstance(cell, list) or (isinstance(cell, str) and _LISTED_MESSAGES.match(cell))
    return as_messages(cell) if is_listed else as_text(cell)


def said_by(role: str, said: str | list[Message]) -> list[Message]:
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
    return options


# The other names are ShareGPT's, Alpaca's and Dolly's.
CHAT = _Chat({"messages": as_messages}, other_names=[["conversations"], ["conversation"]])
COMPLETION = _Completion(
    {"prompt": _text_or_messages, "completion": _text_or_messages},
    other_names=[["instruction", "output"], ["instruction", "response"]],
)
PROMPT = _Prompt({"prompt": _text_or_messages}, other_names=[["instruction"]])
TEXT = _Text({"text": as_text})
_COMPARED = {"chosen": _text_or_messages, "rejected": _text_or_messages}
PREFERENCES = (
    _Preference(
        {"prompt": _text_or_messages, **_COMPARED},
        other_names=[[name, *_COMPARED] for name in ("instruction", "question", "input")],
    ),
    _Preference(_COMPARED),
)
