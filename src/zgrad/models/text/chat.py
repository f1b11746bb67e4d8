"""A conversation in a model's template: its prompts, and the answers that are to be learned."""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from zgrad.formats.json_files import parse_json
from zgrad.models.text.markers import BREAK, Markers
from zgrad.models.text.template import ChatTemplate, Message
from zgrad.models.text.tokenizer import Tokenizer

_STAND_IN = "\ue000reply\ue000"
_REASONING = ("reasoning_content", "thinking", "reasoning")  # one thing's names
_LABELS = ("role", "type")  # fields that a template compares with words of its own
_LISTS = ("tools", "documents")
_TAG = re.compile(f"{BREAK}-([0-9]+)-")
_FEW_TURNS = 8


class Passage(NamedTuple):
    text: str
    answers: list[tuple[int, int]]  # where in the text each starts and ends


class Chat:
    """Whatever it says is either shown by the template, as text, or refused."""

    def __init__(
        self, tokenizer: Tokenizer, messages: Sequence[Message], variables: Mapping[str, Any]
    ) -> None:
        """`variables` are for the template: `tools`, `documents` and options of its own."""
        variables = {name: value for name, value in variables.items() if value not in (None, [])}
        self._tokenizer, self._template = tokenizer, tokenizer.template("tools" in variables)
        for name in variables:
            if name not in self._template.source or name in ("messages", "add_generation_prompt"):
                raise ValueError(f"the model's chat template has no use for its {name!r}")
        self._variables = _escaped(variables, tokenizer.chat_markers)
        self._messages = list(map(self._prepared, messages))
        self._endings = [tokenizer.backend.id_to_token(id) for id in tokenizer.reply_ending_ids]

        wanted = [n for n, m in enumerate(messages) if _is_reply(m) and m.get("weight") != 0]
        self.turns = [turn for turn in wanted if self._is_answer(messages, turn)]
        self.has_empty_turns = len(self.turns) < len(wanted)

    def _is_answer(self, messages: Sequence[Message], turn: int) -> bool:
        """Whether a reply says something, and something was said before it."""

        def speaks(message: Message) -> bool:
            is_blank = self._tokenizer.is_blank(message.get("content") or "")
            return bool(message.get("tool_calls")) or not is_blank

        is_result = messages[turn - 1]["role"] in ("tool", "ipython")  # which may well be empty
        return turn > 0 and speaks(messages[turn]) and (is_result or speaks(messages[turn - 1]))

    def _prepared(self, message: Message) -> Message:
        """As transformers hands it to a template, but escaped."""
        message = {k: v for k, v in message.items() if v is not None and k != "weight"}
        for name in [name for name in _REASONING if name in message][:1]:
            message = {"thinking": message[name], **message, "reasoning_content": message[name]}
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [_with_function(call, self._as_expected) for call in calls]
        tokenizer = self._tokenizer
        markers = tokenizer.markers if _is_reply(message) else tokenizer.chat_markers
        others: Message = _escaped(message | {"content": ""}, tokenizer.chat_markers)
        return others | {"content": markers.escaped(message.get("content", ""))}

    def _as_expected(self, function: Message) -> Message:
        """OpenAI gives a call's arguments as JSON in a string. Most templates want the object."""
        if (given := function.get("arguments")) is None:
            given = "{}"
        try:
            meant = parse_json(given.strip() or "{}") if isinstance(given, str) else given
        except ValueError as error:
            raise ValueError(f"a tool call's arguments are not valid JSON ({error})") from None
        if not isinstance(meant, dict):
            raise ValueError("a tool call's arguments must be a JSON object")
        shown = _call_with_an_object(self._template)
        if shown is None or (isinstance(given, str) and "{'key'" in shown):
            meant = json.dumps(meant, ensure_ascii=False)
        return function | {"arguments": meant}

    def prompt(self, prompting: bool = True) -> str:
        """All of it, for `chat_markers.encode`. With `prompting`, up to the assistant's turn."""
        self._check_shown(self._messages, [])
        text = self._template.render(self._messages, prompting, **self._variables)
        return self._tokenizer.chat_markers.resolved(text)

    def passages(self, fits: Callable[[str], bool]) -> Iterator[Passage]:
        """Each of `turns` after the very prompt that it would be generated from.

        Turns share a passage unless the template rewrites the past. Once a prompt no longer
        `fits`, the rest of a long chat may be left out.
        """
        resolved, count = self._tokenizer.chat_markers.resolved, _FEW_TURNS
        while count < len(self.turns):
            before = self._messages[: self.turns[count - 1]]
            if not fits(resolved(self._template.render(before, True, **self._variables))):
                break
            count *= 2
        if not (turns := self.turns[:count]):
            return
        self._check_shown(self._messages[: turns[-1] + 1], turns)
        for text, answers in self._passages(self._messages, turns, self._variables):
            cuts = [0, *itertools.chain(*answers)]
            parts = [resolved(text[start:end]) for start, end in itertools.pairwise(cuts)]
            ends = list(itertools.accumulate(map(len, parts)))
            yield Passage("".join(parts), list(zip(ends[::2], ends[1::2], strict=True)))

    def _passages(
        self, messages: list[Message], turns: list[int], variables: Mapping[str, Any]
    ) -> Iterator[Passage]:
        exchange = functools.partial(self._exchange, variables)
        if len(turns) > _FEW_TURNS and (whole := _pieced_together(messages, turns, exchange)):
            yield whole
            return
        text, answers = "", list[tuple[int, int]]()
        for turn in turns:
            prompt, answer = exchange(messages[: turn + 1])
            if not prompt.startswith(text):
                yield Passage(text, answers)
                answers = []
            text = prompt + answer
            answers.append((len(prompt), len(text)))
        yield Passage(text, answers)

    def _exchange(self, variables: Mapping[str, Any], messages: list[Message]) -> tuple[str, str]:
        """The prompt for the last message, and what follows it through the token that ends it."""
        render = functools.partial(self._template.render, **variables)
        prompt, said = render(messages[:-1], True), render(messages, False)
        content = messages[-1]["content"].strip()
        if said.startswith(prompt):
            answer = said[len(prompt) :]
        else:  # it words the prompt otherwise in hindsight, so a stand-in shows where replies go
            stand_in = {"role": "assistant", "content": _STAND_IN}
            before, found, after = render([*messages[:-1], stand_in], False).partition(_STAND_IN)
            if not found:
                raise ValueError("the model's chat template does not show the assistant's reply")
            gap = "" if prompt[-1:].isspace() else before[len(before.rstrip()) :]
            rest = said.removeprefix(before.rstrip())
            # It may drop a finished turn's reasoning, which the model must learn all the same.
            answer = gap + (rest.lstrip() if rest != said and content in rest else content + after)
            answer = answer.removeprefix(prompt.removeprefix(before))
        # Whole markers are the template's own, so it is the first ending after all that was said.
        names = [str(_function(call).get("name")) for call in messages[-1].get("tool_calls", ())]
        places = [(answer.find(content), content), *((answer.rfind(x), x) for x in names)]
        said_by = max((at + len(text) for at, text in places if at >= 0), default=0)
        ends = [(at, len(end)) for end in self._endings if (at := answer.find(end, said_by)) >= 0]
        return prompt, answer[: sum(min(ends))] if ends else answer + "".join(self._endings[:1])

    def _check_shown(self, messages: list[Message], turns: list[int]) -> None:
        """Puts a tag in place of each thing that is said, and looks for the tags in the output."""
        things: list[tuple[str, bool]] = []  # each one's name, and whether it is to be learned

        def tag(name: str, is_learned: bool = False) -> str:
            things.append((name, is_learned))
            return f"{BREAK}-{len(things) - 1}-"

        learned = set(turns)
        tagged = [_tagged(message, n + 1, n in learned, tag) for n, message in enumerate(messages)]
        variables = dict(self._variables)
        options = [repr(x) for x in variables.items() if x[0] not in _LISTS]
        for name in filter(variables.get, _LISTS):
            variables[name] = [_with_tag(item, tag(f"its {name}")) for item in variables[name]]
        checked = self._template.checked_forms
        if (form := hash((*things, *turns, *options, len(messages)))) in checked:
            return
        if turns:
            passages = self._passages(tagged, turns, variables)
        else:
            passages = iter([Passage(self._template.render(tagged, True, **variables), [])])
        shown, taught = set[str](), set[str]()
        for text, answers in passages:
            shown.update(_TAG.findall(text))
            taught.update(*(_TAG.findall(text, start, end) for start, end in answers))
        for number, (name, is_learned) in enumerate(things):
            if str(number) not in (taught if is_learned else shown):
                raise ValueError(f"the model's chat template does not show {name}")
        checked.add(form)


def _is_reply(message: Message) -> bool:
    return bool(message["role"] == "assistant")


def _function(call: Any) -> Message:
    """Of a call or a tool, which may be given without its wrapping."""
    if not isinstance(function := call.get("function", call) if type(call) is dict else None, dict):
        raise ValueError("each of its tool calls must be an object")
    return function


def _with_function(call: Any, change: Callable[[Message], Message]) -> Message:
    function = change(_function(call))
    return call | {"function": function} if "function" in call else function


def _escaped(value: Any, markers: Markers) -> Any:
    if isinstance(value, dict):
        escaped = {}
        for key, item in value.items():
            name = markers.escaped(key) if markers.pattern.search(key) else key
            is_label = key in _LABELS and str(item).isidentifier()
            escaped[name] = item if is_label else _escaped(item, markers)
        return escaped
    if isinstance(value, list):
        return [_escaped(item, markers) for item in value]
    return markers.escaped(value) if isinstance(value, str) else value


def _with_tag(value: Any, tag: str) -> Any:
    """A tool or a document, with a tag after its name or its text."""
    if not isinstance(value, dict):
        return f"{value}{tag}"
    keys = [key for key in ("function", "name", "text", "content") if key in value] or list(value)
    return value | {key: _with_tag(value[key], tag) for key in keys}


def _tagged(message: Message, number: int, is_learned: bool, tag: Callable[..., str]) -> Message:
    def tagged_call(function: Message) -> Message:
        name = tag(f"the tool call in message {number}", is_learned)
        if (arguments := function["arguments"]) not in ({}, "{}"):
            stand_in = {"key": tag(f"the tool call's arguments in message {number}", is_learned)}
            arguments = json.dumps(stand_in) if isinstance(arguments, str) else stand_in
        return function | {"name": name, "arguments": arguments}

    message = dict(message)
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [_with_function(call, tagged_call) for call in calls]
    if message["content"].strip():
        beside = " beside its tool call" if calls else ""
        message["content"] = tag(f"{message['role']} message {number}'s text{beside}", is_learned)
    # Many a template drops earlier turns' reasoning on purpose, and does so in serving too.
    if is_learned and str(message.get("reasoning_content", "")).strip():
        message |= dict.fromkeys(_REASONING, tag(f"the reasoning in message {number}", True))
    return message


@functools.lru_cache(maxsize=4)
def _call_with_an_object(template: ChatTemplate) -> str | None:
    """What a template makes of a call whose arguments are an object; None if it needs a string."""
    for arguments in ({"key": "value"}, '{"key": "value"}'):
        function = {"name": "find", "arguments": arguments}
        call = {"id": "call00001", "type": "function", "function": function, **function}
        asked = {"role": "user", "content": "Hello"}
        with contextlib.suppress(ValueError):
            reply = {"role": "assistant", "content": "", "tool_calls": [call]}
            shown = template.render([asked, reply], False, tools=[])
            return shown if isinstance(arguments, dict) else None
    return ""


def _pieced_together(
    messages: list[Message], turns: list[int], exchange: Callable[[list[Message]], tuple[str, str]]
) -> Passage | None:
    """A long chat's one passage, without rendering all that comes before each turn.

    What a turn adds is found in a short chat: the opening, the last reply, and what followed it.
    The sum must be what the template makes of the whole, or else this gives None.
    """
    replies = [n for n in range(1, turns[-1] + 1) if _is_reply(messages[n])]
    opening, wanted = messages[: replies[0]], set(turns)
    with contextlib.suppress(ValueError):
        parts = list(exchange(messages[: replies[0] + 1]))
        for last, turn in itertools.pairwise(replies):
            earlier = "".join(exchange([*opening, messages[last]]))
            prompt, answer = exchange(opening + messages[last : turn + 1])
            if not prompt.startswith(earlier):
                return None
            parts += prompt[len(earlier) :], answer
        if (text := "".join(parts)) == "".join(exchange(messages[: turns[-1] + 1])):
            ends = list(itertools.accumulate(map(len, parts)))
            spans = zip(replies, ends[::2], ends[1::2], strict=True)
            return Passage(text, [(start, end) for turn, start, end in spans if turn in wanted])
    return None
