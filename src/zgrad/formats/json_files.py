"""Files that hold one JSON object."""

import json
from pathlib import Path
from typing import Any

from zgrad.formats.files import replacing

JsonObject = dict[str, Any]


def read_object(path: Path) -> JsonObject:
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{path} does not hold a JSON object")
    return value


def read_object_if_any(path: Path) -> JsonObject:
    return read_object(path) if path.exists() else {}


def write_object(path: Path, value: JsonObject) -> None:
    with replacing(path) as file:
        file.write(f"{json.dumps(value, indent=2)}\n".encode())
