"""What the readers of tables have in common."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

MOST_COLUMNS = 50_000

Wanted = Sequence[set[str]]  # sets of columns' plain names, any one of which will do


class Row(NamedTuple):
    place: str  # the file and the line, for messages
    number: int  # from 1 under the header, where a sheet's empty rows count too
    cells: dict[str, Any]  # by `plain_name`


def plain_name(name: str) -> str:
    """A column's or a label's name, without regard to case, spacing or how a letter is encoded."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def loose_name(name: str) -> str:
    """Also without regard to punctuation: COBOL's PAID-ON(1) is SQL's paid_on_1."""
    return re.sub(r"[\s_.,()-]+", "_", plain_name(name)).strip("_")


def find_name(name: str, names: Sequence[str], source: str) -> str:
    """The one of `names` that is `name`, however it is spelled."""
    for form in (str, plain_name, loose_name):
        if len(alike := [own for own in names if form(own) == form(name)]) == 1:
            return alike[0]
    shown = ", ".join(repr(own[:30]) for own in names[:12])
    more = f" and {len(names) - 12} more" * (len(names) > 12)
    raise ValueError(f"{source} has no column called {name!r}; it has {shown}{more}")


def unknown_columns(wanted: Wanted, found: Sequence[str]) -> str:
    """The message for a table that has none of the `wanted` columns."""
    choices = (" and ".join(map(repr, sorted(names))) for names in wanted)
    expected = ", or ".join(dict.fromkeys(choices))
    shown = ", ".join(repr(name[:30]) for name in found[:12]) or "none"
    return (
        f"expected the columns {expected}, but found {shown}; name others with flags such"
        " as --text-column"
    )
