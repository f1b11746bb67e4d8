"""What the readers of tables have in common."""

import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

Wanted = Sequence[set[str]]  # sets of columns' plain names, any one of which will do


class Row(NamedTuple):
    place: str  # the file and the line, for messages
    number: int  # from 1 under the header, where a sheet's empty rows count too
    cells: dict[str, Any]  # by `plain_name`


def plain_name(name: str) -> str:
    """A column's or a label's name, without regard to case, spacing or how a letter is encoded."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def unknown_columns(wanted: Wanted, found: Sequence[str]) -> str:
    """The message for a table that has none of the `wanted` columns."""
    choices = (" and ".join(map(repr, sorted(names))) for names in wanted)
    expected = ", or ".join(dict.fromkeys(choices))
    shown = ", ".join(repr(name[:30]) for name in found[:12]) or "none"
    return (
        f"expected the columns {expected}, but found {shown}; name others with flags such"
        " as --text-column"
    )
