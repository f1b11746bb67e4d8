"""JSON from elsewhere, and files that hold one JSON object."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zgrad.formats.files import replacing

MOST_NESTING = 320  # a saved state takes three levels for each of its hundred

JsonObject = dict[str, Any]

_TOO_DEEP = f"it is nested too deep, past the limit of {MOST_NESTING} levels"


class _RepeatedName(ValueError):
    pass


def _object_of(pairs: list[tuple[str, Any]]) -> JsonObject:
    if len(found := dict(pairs)) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise _RepeatedName(f"an object has {name!r} twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object_of)


def parse_json(text: str | bytes) -> Any:
    """As `json.loads`, but within the limit on nesting, and every fault is a ValueError."""
    with _plain_faults():
        value = json.loads(text)
    _check_nesting(value)
    return value


def parse_json_at(text: str, start: int) -> tuple[Any, int]:
    """As `parse_json`, the value that begins at `start`; and where it ends.

    It is for rows, in which a repeated name would lose a value.
    """
    with _plain_faults():
        value, end = _DECODER.raw_decode(text, start)
    if text.count("[", start, end) + text.count("{", start, end) > MOST_NESTING:
        _check_nesting(value)
    return value, end


@contextmanager
def _plain_faults() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except (json.JSONDecodeError, UnicodeError, _RepeatedName):
        raise
    except ValueError:  # Python's own message advises on its settings
        raise ValueError("it has a number with thousands of digits") from None


def _check_nesting(value: Any) -> None:
    level: list[Any] = [[value]]
    for _ in range(MOST_NESTING + 1):
        items = (x for outer in level for x in (outer.values() if type(outer) is dict else outer))
        if not (level := [item for item in items if type(item) in (list, dict)]):
            return
    raise ValueError(_TOO_DEEP)


def read_object(path: Path) -> JsonObject:
    """Any fault in the file is a ValueError that names it."""
    try:
        value = parse_json(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{path} does not hold a JSON object")
    return value


def read_object_if_any(path: Path) -> JsonObject:
    return read_object(path) if path.exists() else {}


def write_object(path: Path, value: JsonObject) -> None:
    with replacing(path) as file:
        file.write(f"{json.dumps(value, indent=2)}\n".encode())
