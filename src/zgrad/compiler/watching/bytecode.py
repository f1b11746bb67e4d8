"""What each line of Python code names, and so can read or change."""

import dis
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType

_BY_NAME = ("getattr", "hasattr")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_LOADS = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_GLOBAL")


@dataclass
class Names:
    globals: set[str] = field(default_factory=set)
    cells: set[str] = field(default_factory=set)  # variables of an enclosing function
    attributes: set[str] = field(default_factory=set)
    methods: set[str] = field(default_factory=set)  # attributes that it only calls
    imports: set[str] = field(default_factory=set)
    stores: set[str] = field(default_factory=set)  # those of the above that it binds or deletes
    takes_whole: bool = False  # whether it compares or formats what may be an object


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def names_by_line(code: CodeType) -> dict[int | None, Names]:
    return _names_by_line(code, code.co_firstlineno, tuple(code.co_lines()))


@functools.lru_cache(maxsize=1024)
def _names_by_line(code: CodeType, *_lines: object) -> dict[int | None, Names]:
    """Code objects can be equal and yet have other lines."""
    line_of = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    lines = defaultdict[int | None, Names](Names)
    for place, each in enumerate(instructions):
        names, op, name = lines[line_of.get(each.offset)], each.opname, each.argval
        if each.opcode in dis.hasname:
            if name in _BY_NAME and (spelled := _spelled_out(instructions[place + 1 :])):
                names.attributes.add(spelled)
            elif op.endswith(("_GLOBAL", "_NAME")):
                (names.imports if op == "IMPORT_NAME" else names.globals).add(name)
            elif op == "LOAD_METHOD" or "NULL|self" in each.argrepr:
                names.methods.add(name)
            else:
                names.attributes.add(name)
        elif op == "MATCH_CLASS":
            names.attributes.add("__dict__")
        elif "FAST" in op or each.opcode in dis.hasfree:
            variables = name if isinstance(name, tuple) else (name,)
            names.cells.update(set(code.co_freevars).intersection(variables))
        names.takes_whole |= _takes_whole(instructions[place - 1], each)
        if op.startswith(("STORE_", "DELETE_")) and "FAST" not in op:
            names.stores.add(name or "__setitem__")
    return dict(lines)


def _takes_whole(before: dis.Instruction, each: dis.Instruction) -> bool:
    op, name = each.opname, each.argval
    if op == "CONTAINS_OP" or (op == "COMPARE_OP" and name in ("==", "!=")):
        return before.opname not in _CONSTANTS
    if op == "LOAD_GLOBAL":  # but not as in `isinstance(x, str)`
        return name == "repr" or (name == "str" and "FAST" not in before.opname)
    return op.startswith("FORMAT_")


def _spelled_out(following: list[dis.Instruction]) -> str | None:
    """The name in `getattr(a.b, "name")`, which reads no more than `a.b.name` does."""
    rest = (each for each in following if each.opname not in ("LOAD_ATTR", "PUSH_NULL"))
    owner, name, after = (next(rest, following[-1]) for _ in range(3))
    is_plain = owner.opname in _LOADS and name.opname == "LOAD_CONST"
    is_whole = "CALL" in after.opname or after.opname in _CONSTANTS
    return name.argval if is_plain and is_whole and isinstance(name.argval, str) else None
