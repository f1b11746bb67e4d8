"""Chats and tools as OpenAI's client, ShareGPT, TRL and `datasets` write them, in one form."""

from typing import Any

from zgrad.data.cells import as_json, as_list, as_text
from zgrad.data.rows import plain_name

Message = dict[str, Any]

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    **dict.fromkeys(("gpt", "chatgpt", "model", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation", "function_response"), "tool"),
    "human": "user",
}
_SYNONYMS = {"from": "role", "value": "content"}
_WEIGHTS = ("weight", "train", "training", "loss", "loss_weight")  # as various trainers call it
_UNSUPPORTED = ("audio", "images", "train_detail", "loss_mask", "loss_scale", "mask")


def as_messages(cell: Any) -> list[Message]:
    """Each has a role and a text. One that is not to be learned has a `weight` of 0."""
    listed = as_list(cell)
    # Arrow gives every object all the keys that any has, so a question shows whether it wrote this.
    is_padded = any(
        isinstance(x, dict) and x.get("role") == "user" and None in x.values() for x in listed
    )
    messages = []
    for number, message in enumerate(listed, 1):
        try:
            messages.append(_message(message, is_padded))
        except ValueError as error:
            raise ValueError(f"{error} in message {number}") from None
    return messages


def _message(given: Any, is_padded: bool) -> Message:
    named = {plain_name(k): v for k, v in given.items()} if isinstance(given, dict) else {}
    message = {_SYNONYMS.get(k, k): v for k, v in named.items() if v not in (None, [], {})}
    says = {"content", "value", "tool_calls", "function_call", "refusal"}
    if not isinstance(message.get("role"), str) or not says & named.keys():
        raise ValueError("has no role or no content")
    if named.get("value") not in (None, named.get("content") or named.get("value")):
        raise ValueError("has both a content and a value")
    role = plain_name(message["role"])
    if role not in _ROLES:
        raise ValueError(f"has the role {role!r}, not system, user, assistant or tool,")
    for key in message.keys() & _UNSUPPORTED:
        raise ValueError(f"has {key!r}, which zgrad cannot use,")
    weights = [message.pop(key) for key in _WEIGHTS if key in message]
    if any(weight not in (0, 1) for weight in weights):
        raise ValueError("has a weight other than 0 or 1")

    calls = as_list(message.pop("tool_calls", None))
    if role == "function_call":  # ShareGPT's: the call, or a list of them, is its text
        called = as_json(message.pop("content", None))
        calls += [{"function": x} for x in (called if isinstance(called, list) else [called])]
    elif "function_call" in message:  # OpenAI's first form
        calls.append({"function": as_json(message.pop("function_call"))})
    content = _content(message.get("content"), _ROLES[role]) + as_text(message.pop("refusal", ""))
    message |= {"role": _ROLES[role], "content": content}
    if calls:
        message["tool_calls"] = [_call(as_json(call), is_padded) for call in calls]
    return message | ({} if all(weights) else {"weight": 0})


def _content(content: Any, role: str) -> str:
    parts = content if isinstance(content, list) else []
    if parts and all(isinstance(x, dict) and x.keys() & {"type", "text"} for x in parts):
        kinds = [part.get("type") or "text" for part in parts]
        keys = [str(kind).removeprefix("input_").removeprefix("output_") for kind in kinds]
        if not (others := set(keys) - {"text", "refusal"}):
            return "".join(as_text(part.get(key)) for part, key in zip(parts, keys, strict=True))
        if role != "tool":
            raise ValueError(f"has a part of type {min(others)!r}, which is not text,")
    return as_text(content, allow_json=role == "tool")


def _call(call: Any, is_padded: bool) -> dict[str, Any]:
    """Some leave out the object around the function."""
    function = (call.get("function") or call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError("has a tool call with no function's name")
    arguments = function.get("arguments")
    arguments = {} if arguments is None else _without_nulls(arguments) if is_padded else arguments
    outer = {k: v for k, v in call.items() if k in ("id", "type") and v is not None}
    return outer | {
        "type": outer.get("type", "function"),
        "function": {"name": function["name"], "arguments": arguments},
    }


def as_tools(cell: Any) -> list[Any]:
    """A null in a schema is Arrow's padding, unless it is a value."""
    return [_without_nulls(as_json(tool), keep=("default", "const")) for tool in as_list(cell)]


def _without_nulls(value: Any, keep: tuple[str, ...] = ()) -> Any:
    if isinstance(value, list):
        return [_without_nulls(item, keep) for item in value]
    if isinstance(value, dict):
        return {k: _without_nulls(v, keep) for k, v in value.items() if v is not None or k in keep}
    return value
