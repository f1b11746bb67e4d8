"""Reading the manual's pages. docs/contributing.md says what each kind of fenced block means."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
_BLOCK = re.compile(r'^```(\w*)(?: title="(.*)")?\n((?s:.*?))^```$', re.MULTILINE)


class Block(NamedTuple):
    language: str
    file: str  # that it changes, if any
    text: str
    quoted: str = ""  # the file that its text is from, if any


def blocks(page):
    return [
        Block(language, "", text, title[5:])
        if title[:5] == "From "
        else Block(language, title, text)
        for language, title, text in _BLOCK.findall(page.read_text())
    ]


def prose(page):
    return _BLOCK.sub("", page.read_text())


def commands(*blocks):
    """Each as its words, with no redirection, and with no folder before `pip` or `zgrad`."""
    text = "".join(block.text for block in blocks if block.language == "sh")
    lines = (re.sub(r"^\S+/bin/| > \S+", "", x) for x in text.replace("\\\n", "").splitlines())
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def changes_the_source(page):
    return any(block.file for block in blocks(page))


def check_shown(text, printed):
    """Spacing does not matter, and `...` matches anything."""
    text, printed = (" ".join(x.split()) for x in (text, printed))
    assert re.search(".*".join(map(re.escape, text.split("..."))), printed), (text, printed)
