"""Chat templates, and which parts of a conversation a model is to learn."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from zgrad.formats.extras import hf_library

Message = dict[str, Any]

_STAND_IN = "\ue000reply\ue000"


class Passage(NamedTuple):
    text: str
    answers: list[tuple[int, int]]  # where in the text each starts and ends


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> None:
    raise ValueError(message)


class ChatTemplate:
    """A model's Jinja template, in a sandbox, with the helpers that transformers gives it."""

    def __init__(self, source: str, special_tokens: Mapping[str, str], now: datetime) -> None:
        hf_library("jinja2")  # says which extra is missing, as the next line would not
        from zgrad.models.sandbox import Sandbox

        environment = Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            special_tokens, raise_exception=_refuse, strftime_now=lambda form: now.strftime(form)
        )
        # transformers' marks around an answer print nothing, and neither does a true condition.
        source = re.sub(r"(\{%[-+]?\s*)generation(?=\s*[-+]?%\})", r"\1if true", source)
        source = re.sub(r"(\{%[-+]?\s*)endgeneration(?=\s*[-+]?%\})", r"\1endif", source)
        try:
            self._render = environment.renderer(source)
        except Exception as error:  # Python's compiler, too, may refuse what Jinja makes of it
            raise ValueError(f"the model's chat template is not valid Jinja: {error}") from None

    def render(self, messages: Sequence[Message], prompting: bool, tools: Any = None) -> str:
        """With `prompting`, it ends where the assistant is to speak."""
        try:
            text = self._render(
                messages=messages, add_generation_prompt=prompting, tools=tools, documents=None
            )
            text.encode()  # which half of a character cannot be, nor tokenized
            return text
        except Exception as error:  # a template is a program, and may fail in any way
            cause = str(error) or type(error).__name__
            raise ValueError(f"the model's chat template failed: {cause}") from None

    def passages(
        self, messages: Sequence[Message], tools: Any, endings: Sequence[str]
    ) -> list[Passage]:
        """Each of the assistant's turns after the very prompt that it would be generated from.

        Turns share a passage unless the template rewrites the past. An answer runs to the last of
        its message's text, and on through the first of `endings`; failing that, it gets the first.
        """
        passages: list[Passage] = []
        for turn, message in enumerate(messages):
            says_something = message["content"].strip() or message.get("tool_calls")
            is_wanted = message["role"] == "assistant" and message.get("weight") != 0
            if not (turn and says_something and is_wanted):
                continue
            prompt = self.render(messages[:turn], True, tools)
            answer = self._answer(prompt, messages[: turn + 1], tools)
            text = prompt + _through_its_ending(answer, message["content"].strip(), endings)
            continues = passages and prompt.startswith(passages[-1].text)
            earlier = passages.pop().answers if continues else []
            passages.append(Passage(text, [*earlier, (len(prompt), len(text))]))
        return passages

    def _answer(self, prompt: str, messages: Sequence[Message], tools: Any) -> str:
        """What follows `prompt` once the last message has been said."""
        said, content = self.render(messages, False, tools), messages[-1]["content"].strip()
        if said.startswith(prompt):
            return said[len(prompt) :]
        # The template words the prompt otherwise in hindsight. A stand-in shows where replies go.
        stand_in = {"role": "assistant", "content": _STAND_IN}
        before, found, after = self.render([*messages[:-1], stand_in], False, tools).partition(
            _STAND_IN
        )
        if not found:
            raise ValueError("the model's chat template does not show the assistant's reply")
        gap = "" if prompt[-1:].isspace() else before[len(before.rstrip()) :]
        rest = said.removeprefix(before.rstrip())
        # It may drop the reasoning of a finished turn, which the model must learn all the same.
        answer = gap + (rest.lstrip() if rest != said and content in rest else content + after)
        return answer.removeprefix(prompt.removeprefix(before))


def _through_its_ending(answer: str, content: str, endings: Sequence[str]) -> str:
    after = answer.find(content) + len(content) if content in answer else 0
    ends = [(at, len(ending)) for ending in endings if (at := answer.find(ending, after)) >= 0]
    return answer[: sum(min(ends))] if ends else answer + "".join(endings[:1])
