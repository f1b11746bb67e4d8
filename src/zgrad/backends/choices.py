"""Checking an argument that names one of a few choices."""

from collections.abc import Sequence


def check_choice(op: str, name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{op}: {name} must be one of {listed}; got {value!r}")
