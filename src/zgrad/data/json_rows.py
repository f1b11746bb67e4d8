"""Rows from JSON: objects one after another, a list of them, or an object around such a list."""

import json
import re
from collections.abc import Iterator
from typing import Any

from zgrad.data.rows import Row, Wanted, plain_name
from zgrad.data.text import MOST_ROW_CHARACTERS, ROW_TOO_LONG, StoredText, at_least
from zgrad.formats.json_files import parse_json_at

_FILLED = re.compile(r"[^\s\ufeff]")  # files that were joined keep their byte-order marks
_LONGEST_WORD = 16  # such as -Infinity or an escaped character, which a piece's end may split


class _Scanner:
    """Goes through JSON text, and holds little more of it than the value that it is at."""

    def __init__(self, text: StoredText) -> None:
        self.line, self.has_a_row_a_line = 1, text.path.suffix.lower() != ".json"
        self._path, self._pieces = text.path, text.pieces()
        self._held, self._at = "", 0

    def place(self) -> str:
        """Of what comes next."""
        self.peek()
        return f"{self._path}, line {self.line}"

    def peek(self) -> str:
        """The next character that is not a space; at the end, none."""
        while not (found := _FILLED.search(self._held, self._at)):
            self._advance(len(self._held))
            if not self._read_more():
                return ""
        self._advance(found.start())
        return found[0]

    def value(self) -> Any:
        """The next value, which must be within the limit on a row."""
        opening = self.peek()
        while True:
            try:
                value, end = parse_json_at(self._held, self._at)
            except json.JSONDecodeError as error:
                end = len(self._held) if error.msg.startswith("Unterminated") else error.pos
                if self._may_go_on(end):
                    continue
                # A row that is cut short is noticed only on the next line.
                if not (self.has_a_row_a_line and opening == "{"):
                    self._advance(error.pos)
                raise self._invalid(error.msg.removesuffix(" at")) from None
            except ValueError as error:
                raise self._invalid(str(error)) from None
            if not self._may_go_on(end):
                self._advance(end)
                return value

    def elements(self) -> Iterator[tuple[str, Any]]:
        """The values of the list that comes next, each with its place."""
        for number in self._items("[", "]"):
            yield f"{self.place()}, row {number}", self.value()

    def names(self) -> Iterator[str]:
        """The names in the object that comes next. After each, the caller takes its value."""
        for _ in self._items("{", "}"):
            if self.peek() != '"':
                raise self._invalid("Expecting a name in double quotes")
            name = self.value()
            self._take(":")
            yield name

    def _items(self, opening: str, closing: str) -> Iterator[int]:
        self._take(opening)
        number, mark = 0, self._take(closing) if self.peek() == closing else ","
        while mark == ",":
            yield (number := number + 1)
            mark = self._take(",", closing)

    def _take(self, *marks: str) -> str:
        if (mark := self.peek()) not in marks:
            raise self._invalid(f"Expecting {' or '.join(map(repr, marks))}")
        self._at += 1
        return mark

    def _may_go_on(self, end: int) -> bool:
        """If parsing stopped where the text that is held does, reads more for another try."""
        if end - self._at > MOST_ROW_CHARACTERS:
            raise ValueError(f"{self._path}, line {self.line}: {ROW_TOO_LONG}")
        return end > len(self._held) - _LONGEST_WORD and self._read_more()

    def _read_more(self) -> bool:
        if more := at_least(self._pieces, len(self._held) - self._at):
            self._held, self._at = self._held[self._at :] + more, 0
        return bool(more)

    def _advance(self, position: int) -> None:
        self.line += self._held.count("\n", self._at, position)
        self._at = position

    def _invalid(self, cause: str) -> ValueError:
        return ValueError(f"{self._path}, line {self.line}: not valid JSON ({cause})")


def json_rows(text: StoredText, wanted: Wanted) -> Iterator[Row]:
    """`wanted` tells a row that holds a list, as a chat does, from an object around the rows."""
    for place, value in _values(text, wanted):
        if not isinstance(value, dict):
            raise ValueError(f"{place}: a row must be a JSON object, not {json.dumps(value)[:30]}")
        cells = {plain_name(name): cell for name, cell in value.items()}
        if len(cells) < len(value):
            raise ValueError(f"{place}: two of its names differ only in case or spacing")
        yield Row(place, cells)


def _values(text: StoredText, wanted: Wanted) -> Iterator[tuple[str, Any]]:
    scanner = _Scanner(text)
    if (wrapped := _name_of_rows(_Scanner(text), wanted)) is not None:
        for name in scanner.names():
            if name == wrapped and scanner.peek() == "[":
                yield from scanner.elements()
            else:
                _pass_value(scanner)
    while opening := scanner.peek():
        if opening == "[":
            yield from scanner.elements()
        else:
            yield scanner.place(), scanner.value()


def _name_of_rows(scanner: _Scanner, wanted: Wanted) -> str | None:
    """Where the rows are, if the file is one object around them, as in {"data": [...]}."""
    if scanner.peek() != "{":
        return None
    seen, lists = set(), []
    try:
        for name in scanner.names():
            seen.add(plain_name(name))
            if any(names <= seen for names in wanted):
                return None
            if _pass_value(scanner):
                lists.append(name)
    except ValueError:
        if scanner.has_a_row_a_line:  # read as a row, it will be blamed on the right line
            return None
        raise
    return lists[0] if len(lists) == 1 and not scanner.peek() else None


def _pass_value(scanner: _Scanner) -> bool:
    """Whether it was a list of objects, which may be of any length."""
    if scanner.peek() != "[":
        scanner.value()
        return False
    elements = scanner.elements()
    _, first = next(elements, ("", None))
    for _ in elements:
        pass
    return isinstance(first, dict)
