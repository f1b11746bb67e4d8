"""A copybook's text as a tree of data description entries."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_TOKEN = re.compile(r"""\*>.*|\w{0,2}"[^"]*"?|\w{0,2}'[^']*'?|[^\s"']+""")
_NAME = re.compile(r"[\w:#@$()-]+")
_LISTING = re.compile(r"\s*((EJECT|SKIP[123])\.?\s*$|>>)", re.IGNORECASE)
_NOT_STORED = (66, 77, 78, 88)  # other names, lone variables, constants and conditions
_MOST_LEVEL = 49

# Each usage by its usual name, with the others that it has.
_SYNONYMS = {
    "COMP": "COMP-4 BINARY",
    "COMP-3": "PACKED-DECIMAL",
    "COMP-1": "FLOAT-SHORT FLOAT",
    "COMP-2": "FLOAT-LONG DOUBLE",
    "COMP-X": "COMP-N",
    "BINARY-SHORT": "SIGNED-SHORT UNSIGNED-SHORT",
    "BINARY-LONG": "BINARY-INT SIGNED-INT UNSIGNED-INT INDEX",
    "BINARY-DOUBLE": "BINARY-LONG-LONG BINARY-C-LONG SIGNED-LONG UNSIGNED-LONG",
    **dict.fromkeys(("DISPLAY", "NATIONAL", "COMP-5", "COMP-6", "BINARY-CHAR", "POINTER"), ""),
    **dict.fromkeys(("FLOAT-DECIMAL-16", "FLOAT-DECIMAL-34"), ""),
}
_USAGES = {word: usage for usage, words in _SYNONYMS.items() for word in [usage, *words.split()]}
_NO_EFFECT = {"IS", "USAGE", "SIGN", "CHARACTER", "TIMES", "LEFT", "RIGHT", "WHEN", "SIGNED"}
_NO_EFFECT |= {"ZERO", "ZEROS", "ZEROES", "GLOBAL", "EXTERNAL", "VOLATILE"}
_LISTS = {"VALUE", "VALUES", "ASCENDING", "DESCENDING", "INDEXED"}  # of words that do not matter
_FLAGS = {"LEADING", "TRAILING", "SEPARATE", "UNSIGNED", "BLANK", "SYNC", "JUST"}
_CLAUSES = {"PIC", "OCCURS", "DEPENDING", "REDEFINES", "USAGE", *_USAGES, *_LISTS, *_FLAGS}
_SHORTER = {"PICTURE": "PIC", "SYNCHRONIZED": "SYNC", "SYNCHRONISED": "SYNC", "JUSTIFIED": "JUST"}


class CopybookError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line = line


@dataclass(eq=False)
class Entry:
    line: int
    level: int
    name: str = ""  # which a FILLER lacks
    picture: str = ""
    usage: str = ""
    flags: set[str] = field(default_factory=set)
    occurs: int = 0  # at most; 0 if it is not a table
    fewest: int = 0
    depending: list[str] = field(default_factory=list)  # the counter's name, and its groups'
    redefines: str = ""
    children: list["Entry"] = field(default_factory=list)


def parse_copybook(text: str) -> Entry:
    """A group around all the entries.

    Nothing says whether columns 1 to 6 and those past 72 are code, so each format is tried.
    """
    lines, faults = re.split(r"\r\n?|\n", text.rstrip("\x1a").expandtabs()), []
    for start, stop in ((6, 72), (6, None), (0, None)):
        try:
            return _tree(_entries(_code(lines, start, stop), needs_period=stop is not None))
        except CopybookError as fault:
            faults.append(fault)
    raise max(faults, key=lambda fault: fault.line)


def _code(lines: list[str], start: int, stop: int | None) -> list[tuple[int, str]]:
    code: list[tuple[int, str]] = []
    for number, line in enumerate(lines, 1):
        text = line[start:stop]
        if line.lstrip().startswith("*") or text.lstrip().startswith(("*", "/")):
            continue
        if start and text.startswith("-") and code:  # it continues a word or a literal
            first, before = code.pop()
            code.append((first, before.rstrip() + re.sub("^[\"']", "", text[1:].lstrip())))
        elif start and text[:1].strip("D "):
            raise CopybookError(0, "it is not in fixed format")
        elif not (start and text.startswith("D")) and not _LISTING.match(text):
            code.append((number, text))
    return code


def _entries(code: list[tuple[int, str]], needs_period: bool) -> Iterator[Entry]:
    words: list[str] = []
    first = 0
    for line, text in code:
        for token in _TOKEN.findall(text):
            if token.startswith("*>"):
                break
            first = first if words else line
            if word := (token[:-1] if token[-1] in ".,;" else token):
                words.append(word)
            if token.endswith(".") and words:
                if words[0].upper() not in ("EXEC", "FD", "SD"):  # as DCLGEN's table declaration
                    yield _entry(first, words)
                words = []
    if words and needs_period:
        raise CopybookError(first, "the entry does not end in a period")
    if words:
        yield _entry(first, words)


def _entry(line: int, spelled: list[str]) -> Entry:
    words = [x.upper().replace("COMPUTATIONAL", "COMP") for x in spelled]
    words = [_SHORTER.get(word, word) for word in words]
    if words[0] == "COPY":
        raise CopybookError(line, "COPY is not followed; put that copybook's text in its place")
    if not re.fullmatch("[0-9]{1,2}", words[0]):
        raise CopybookError(line, f"expected a level number, but found {spelled[0][:30]!r}")
    entry = Entry(line, int(words[0]))
    if entry.level in (66, 88) and (_CLAUSES - _LISTS).intersection(words[2:]):
        raise CopybookError(line, "the entry does not end in a period")
    if entry.level in _NOT_STORED:
        return entry
    if not 1 <= entry.level <= _MOST_LEVEL:
        raise CopybookError(line, f"there is no level {entry.level}")
    rest = words[:0:-1]
    if rest and rest[-1] not in _CLAUSES and rest.pop() != "FILLER":
        entry.name = spelled[1]
        if not _NAME.fullmatch(entry.name) or entry.name.isdigit():
            raise CopybookError(line, f"expected a name, but found {entry.name[:30]!r}")
    while rest:
        _clause(entry, rest)
    return entry


def _clause(entry: Entry, rest: list[str]) -> None:
    """Take one from `rest`, which has the entry's remaining words in reverse."""
    word = rest.pop()

    def after(*optional: str) -> str:
        while rest and rest[-1] in optional:
            rest.pop()
        if not rest:
            raise CopybookError(entry.line, f"{word} is not complete")
        return rest.pop()

    def count(*optional: str) -> int:
        if not re.fullmatch("[0-9]{1,9}", number := after(*optional)):
            raise CopybookError(entry.line, f"OCCURS needs a number, but has {number[:30]!r}")
        return int(number)

    if word == "PIC" and not entry.picture:
        entry.picture = after("IS")
    elif word == "PIC":
        raise CopybookError(entry.line, "the entry does not end in a period")
    elif word == "REDEFINES":
        entry.redefines = after()
    elif word == "OCCURS":
        entry.occurs = count()
        if rest[-1:] == ["TO"]:
            entry.fewest, entry.occurs = entry.occurs, count("TO")
        if entry.occurs < max(entry.fewest, 1):
            raise CopybookError(entry.line, f"OCCURS cannot end at {entry.occurs}")
    elif word == "DEPENDING":
        entry.depending = [after("ON")]
        while rest and rest[-1] in ("OF", "IN"):
            entry.depending.append(after("OF", "IN"))
    elif word in _USAGES:
        entry.usage = _USAGES[word]
        entry.flags |= {"UNSIGNED"} & {word.partition("-")[0]}
    elif word in _FLAGS:
        entry.flags.add(word)
    elif word in _LISTS:
        while rest and rest[-1] not in _CLAUSES:
            rest.pop()
    elif word not in _NO_EFFECT:
        hint = "; is a period missing before it?" * word.isdigit()
        raise CopybookError(entry.line, f"zgrad does not know the clause {word[:30]!r}{hint}")


def _tree(entries: Iterator[Entry]) -> Entry:
    groups = [root := Entry(1, 0)]
    for entry in (entry for entry in entries if entry.level not in _NOT_STORED):
        while groups[-1].level >= entry.level:
            groups.pop()
        if groups[-1].picture:
            raise CopybookError(
                entry.line, f"{groups[-1].name} has a PIC, so it cannot have fields"
            )
        groups[-1].children.append(entry)
        groups.append(entry)
    if not root.children:
        raise CopybookError(1, "it describes no fields")
    return root
