"""Checks on settings that may have come from a file."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any


def check_number_fields(record: Any, may_be_zero: Collection[str] = ()) -> None:
    """A dataclass's `int` and `float` fields must hold such numbers, finite and positive."""
    for field in dataclasses.fields(record):
        if field.type not in (int, float):
            continue
        value, zero_is_fine = getattr(record, field.name), field.name in may_be_zero
        is_number = type(value) in (int, field.type)
        if not (is_number and (0 < value < math.inf or (value == 0 and zero_is_fine))):
            kind = "whole number" if field.type is int else "number"
            bound = "at least 0" if zero_is_fine else "above 0"
            raise ValueError(f"{field.name} must be a {kind} {bound}, got {value!r}")
