"""A model's chat templates, found and rendered as transformers does."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from zgrad.formats.extras import hf_library
from zgrad.formats.json_files import JsonObject, read_object_if_any

Message = dict[str, Any]


def template_sources(folder: Path, settings: JsonObject) -> dict[str, str]:
    """By name. Files win over `settings`, which are tokenizer_config.json's."""
    named = sorted(folder.glob("additional_chat_templates/*.jinja"))
    paths = {"default": folder / "chat_template.jinja"} | {path.stem: path for path in named}
    if files := {name: path for name, path in paths.items() if path.exists()}:
        return {name: path.read_text("utf-8", "replace") for name, path in files.items()}
    found = settings.get("chat_template")
    found = found or read_object_if_any(folder / "chat_template.json").get("chat_template")
    if isinstance(found, list):
        found = {str(x.get("name")): x.get("template") for x in found if isinstance(x, dict)}
    sources = found if isinstance(found, dict) else {"default": found}
    return {name: source for name, source in sources.items() if isinstance(source, str)}


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _refuse(message: str) -> None:
    raise ValueError(message)


class ChatTemplate:
    """One Jinja template, in a sandbox, with the helpers that transformers gives it."""

    def __init__(self, source: str, special_tokens: Mapping[str, str], now: datetime) -> None:
        hf_library("jinja2")  # says which extra is missing, as the next line would not
        from zgrad.models.text.sandbox import Sandbox

        self.source = source
        self.checked_forms: set[int] = set()  # of chats that it is known to show in full
        environment = Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            special_tokens, raise_exception=_refuse, strftime_now=lambda form: now.strftime(form)
        )
        # transformers' marks around an answer print nothing, and only open a scope.
        source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})", r"\1with", source)
        try:
            self._render: Callable[..., str] = environment.renderer(source)
        except Exception as error:  # Python's compiler, too, may refuse what Jinja makes of it
            raise ValueError(f"the model's chat template is not valid Jinja: {error}") from None

    def render(self, messages: Sequence[Message], prompting: bool, /, **variables: Any) -> str:
        """With `prompting`, it ends where the assistant is to speak."""
        variables = {"tools": None, "documents": None} | variables
        try:
            text = self._render(messages=messages, add_generation_prompt=prompting, **variables)
            text.encode()  # which half of a character cannot be, nor tokenized
            return text
        except Exception as error:  # a template is a program, and may fail in any way
            cause = str(error) or type(error).__name__
            raise ValueError(f"the model's chat template failed: {cause}") from None
