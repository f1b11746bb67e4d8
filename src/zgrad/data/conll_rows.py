"""Rows from CoNLL files: a word and its tag on each line, and a blank line after each sentence."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from zgrad.data.rows import Row, Wanted, plain_name
from zgrad.data.text import StoredText

_SAMPLED_LINES = 500
_WIDEST_USUAL = 4  # columns, as in CoNLL-2003
_TAG = re.compile(r"O|[BIESLU][-_]\S+", re.IGNORECASE)
_PLAIN_TAG = re.compile(r"O|[BI][-_][^\W\d]\S*")  # unlike e-mail, U-turn or I-95
_HEADINGS = {"tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags"}


class _Columns(NamedTuple):
    is_tabbed: bool
    width: int
    word: int
    tag: int
    has_tags: bool  # that are plainly of the BIO kind


def _cells(line: str, is_tabbed: bool) -> list[str]:
    if is_tabbed and "\t" in line.strip():
        return [cell.strip(" ") for cell in line.strip(" \t").split("\t")]
    return re.findall("[^ \t]+", line)


def _is_remark(cells: list[str]) -> bool:
    """A word may be "#" too, but then its line has a tag."""
    is_comment = cells[0].startswith("#") and ("=" in cells[1:] or " = " in cells[0])
    return cells[0] == "-DOCSTART-" or is_comment or cells == ["#"]


def _columns(text: StoredText) -> _Columns:
    """The word is the first, and its tag the last. After a word's number, they are the next."""
    lines = [line[:1000] for line in itertools.islice(text.lines(), _SAMPLED_LINES)]
    is_tabbed = any("\t" in line.strip() for line in lines)
    found = [x for line in lines if (x := _cells(line, is_tabbed)) and not _is_remark(x)]
    count = Counter(map(len, found)).most_common(1)[0][0] if found else 0
    rows = [cells for cells in found if len(cells) == count]
    word = int(count > 2 and all(cells[0].isdecimal() for cells in rows[1:]) and len(rows) > 1)
    tagged = [
        column
        for column in range(word + 1, count)
        if sum(bool(_TAG.fullmatch(cells[column])) for cells in rows) >= 0.75 * len(found)
    ]
    tag = tagged[0 if word else -1] if tagged else count - 1
    # Lines of prose may all have such a word in one place, but seldom an O beside a B-.
    tags = {cells[tag].replace("o", "O") for cells in rows} if tagged else set()
    has_gaps = any(b.strip() and not a.strip() for a, b in itertools.pairwise(lines))
    is_varied = len(tags) > 1 or (has_gaps and count <= _WIDEST_USUAL)
    has_tags = is_varied and any(map(_PLAIN_TAG.fullmatch, tags))
    return _Columns(is_tabbed, count, word, tag, has_tags)


def is_conll(text: StoredText, wanted: Wanted) -> bool:
    """Such files are often called .txt or .tsv. A table of sentences has several tags in a cell."""
    return any("tokens" in names for names in wanted) and _columns(text).has_tags


def conll_rows(text: StoredText, _wanted: Wanted) -> Iterator[Row]:
    """Each sentence's `tokens` and `tags`."""
    columns, number = _columns(text), 0
    lines = ((n, _cells(line, columns.is_tabbed)) for n, line in enumerate(text.lines(), 1))
    for _, group in itertools.groupby(lines, lambda x: bool(x[1])):
        words = [(line, cells) for line, cells in group if cells and not _is_remark(cells)]
        if not number:  # any title or header lies above the first word
            headers = [n for n, (_, x) in enumerate(words[:3]) if plain_name(x[-1]) in _HEADINGS]
            words = words[headers[0] + 1 :] if headers else words
        for line, cells in words:
            if len(cells) != max(columns.width, 2):
                raise ValueError(
                    f"{text.path}, line {line}: expected {max(columns.width, 2)} columns, with a"
                    f" word and its tag, but found {len(cells)}"
                )
        if words:
            number += 1
            tokens, tags = ([cells[n] for _, cells in words] for n in (columns.word, columns.tag))
            yield Row(f"{text.path}, line {words[0][0]}", number, {"tokens": tokens, "tags": tags})
