"""What a run stores about its table's columns, so that later records are read in the same way."""

from typing import Literal

from pydantic import Field

from zgrad.data.copybooks.reader import Copybook
from zgrad.data.rows import find_name, loose_name
from zgrad.formats.settings import Settings

Kind = Literal["number", "category", "date", "unused"]


class Column(Settings):
    name: str
    kind: Kind
    categories: list[str] = Field(default_factory=list)
    unit: str = ""  # that was written beside the numbers
    reason: str = ""  # why it is unused


class Description(Settings):
    version: Literal[1] = 1
    columns: list[Column]
    has_names: bool = True  # or else the columns are known by their positions
    missing: list[str] = Field(default_factory=list)  # the user's own words for no value
    delimiter: str = ""
    copybook: Copybook | None = None
    # How the table meant each form that can be read in two ways, as {"99/99/9999": "dmy"}.
    spellings: dict[str, str] = Field(default_factory=dict)

    @property
    def used(self) -> list[Column]:
        """In an order that does not depend on the file's."""
        used = [column for column in self.columns if column.kind != "unused"]
        return sorted(used, key=lambda x: loose_name(x.name)) if self.has_names else used

    def __getitem__(self, name: str) -> Column:
        names = [column.name for column in self.columns]
        return self.columns[names.index(find_name(name, names, "the table"))]

    def without(self, *names: str) -> "Description":
        gone = {self[name].name for name in names}
        return self.with_(columns=[column for column in self.columns if column.name not in gone])
