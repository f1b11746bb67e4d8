"""Checks on settings that may have come from a file."""

import dataclasses
import sys
from collections.abc import Collection, Sequence
from types import UnionType
from typing import Any, get_args, get_origin


def check_among(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def check_number_fields(record: Any, may_be_zero: Collection[str] = ()) -> None:
    """A dataclass's `int` and `float` fields must hold such numbers, finite and positive."""
    for field in dataclasses.fields(record):
        if field.type not in (int, float):
            continue
        value, zero_is_fine = getattr(record, field.name), field.name in may_be_zero
        is_number = type(value) in (int, field.type)
        most = 2**64 - 1 if field.type is int else sys.float_info.max
        if not (is_number and (0 < value <= most or (value == 0 and zero_is_fine))):
            kind = "whole number" if field.type is int else "number"
            bound = "at least 0" if zero_is_fine else "above 0"
            raise ValueError(f"{field.name} must be a {kind} {bound}, got {value!r}")


def check_field_types(record: Any) -> None:
    """Each of a dataclass's fields must hold what its annotation says, and so must theirs."""
    for field in dataclasses.fields(record):
        if dataclasses.is_dataclass(value := getattr(record, field.name)):
            check_field_types(value)
        elif not _is_a(value, field.type):
            raise ValueError(f"{field.name} cannot be {value!r:.80}")


def _is_a(value: Any, kind: Any) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return any(_is_a(value, part) for part in parts)
    if origin is None:
        return type(value) is kind or (kind is float and type(value) is int)
    if type(value) is not origin:
        return False
    items, part = (value.values(), parts[1]) if origin is dict else (value, parts[0])
    return all(_is_a(item, part) for item in items)
