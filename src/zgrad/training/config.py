"""Options from a TOML file."""

import difflib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from zgrad.training.options import Options

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_LENGTHS = ("steps", "epochs")  # of which one that is given replaces either in the file
_PLACES = ("copybook", "track_to", "offload_activations")  # the options that may be paths


def configured(kind: type[Options], options: Mapping[str, Any], **paths: Any) -> dict[str, Any]:
    """The options and the `paths`, with the file of `config` filling in those that are None."""
    given = {name: value for name, value in {**options, **paths}.items() if value is not None}
    if (path := given.get("config")) is None:
        return given
    try:
        found = _checked(tomllib.loads(Path(path).read_text("utf-8-sig")), kind, list(paths))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    replaced = _LENGTHS if given.keys() & _LENGTHS else ()
    return {name: value for name, value in found.items() if name not in replaced} | given


def _checked(table: Mapping[str, Any], kind: type[Options], paths: list[str]) -> dict[str, Any]:
    known, found = {*kind.model_fields, *paths} - {"config"}, dict[str, Any]()
    for key, value in table.items():
        name = key.lower().lstrip("-").replace("-", "_")
        if isinstance(value, dict):
            raise ValueError(f"[{key}] is a table, but each setting must stand on its own")
        if name not in known:
            near = difflib.get_close_matches(name, sorted(known), 1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise ValueError(f"{key!r} is not a setting that this command can take{hint}")
        if name in found:
            raise ValueError(f"{key!r} is set twice")
        if name in paths:
            value = _paths(key, value, may_be_many=name == "data")
        elif name in _PLACES and not isinstance(value, bool):
            value = _paths(key, value, may_be_many=False)
        elif isinstance(value, bool):
            annotation = kind.model_fields[name].annotation
            if bool not in (annotation, *get_args(annotation)):
                raise ValueError(f"{key!r} takes a value, and not true or false")
        found[name] = value
    kind.of({name: value for name, value in found.items() if name not in paths})
    return found


def _paths(key: str, value: Any, may_be_many: bool) -> str | list[str]:
    """There is no shell here to expand a ~."""
    if isinstance(value, str):
        return os.path.expanduser(value)
    if may_be_many and isinstance(value, list) and all(isinstance(x, str) for x in value):
        return list(map(os.path.expanduser, value))
    raise ValueError(f"{key!r} must be a name in quotes, got {value!r:.60}")
