"""Parsing that the commands share."""

import argparse
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from zgrad.backends.nnpa.modes import MODES
from zgrad.data.layouts import ROLES


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(**options, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def _number(kind: type, holds: Callable[[Any], bool], expected: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if holds(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, got {text!r}")

    return parse


positive_int = _number(int, lambda n: 0 < n < 2**31, "a whole number above 0")
natural = _number(int, lambda n: n >= 0, "a whole number, at least 0")
positive_float = _number(float, lambda x: 0 < x < math.inf, "a number above 0")
non_negative_float = _number(float, lambda x: 0 <= x < math.inf, "a number, at least 0")
fraction = _number(float, lambda x: 0 < x < 1, "a number between 0 and 1")
probability = _number(float, lambda x: 0 <= x < 1, "a number from 0 up to 1")
share = _number(float, lambda x: 0 < x <= 1, "a number above 0, and at most 1")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_encoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoding",
        metavar="NAME",
        help="of files with no byte-order mark, such as cp1252, or IBM-1047 for EBCDIC (default:"
        " UTF-8)",
    )


def add_nnpa(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--nnpa",
        choices=MODES,
        help="offload to IBM Z's accelerator (default: ZGRAD_NNPA, or auto)",
    )


def add_no_chat_template(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-chat-template", action="store_true", help="show the model each prompt as it is"
    )


def add_columns(parser: argparse.ArgumentParser, roles: Sequence[str] = ROLES) -> None:
    group = parser.add_argument_group("columns with other names")
    for role in roles:
        group.add_argument(flag(f"{role}_column"), metavar="NAME", help=f"in place of {role!r}")
    group.add_argument(
        "--ignore", nargs="+", action="extend", metavar="COLUMN", help="columns to leave out"
    )


def columns_of(args: argparse.Namespace) -> dict[str, str]:
    named = ((role, getattr(args, f"{role}_column", None)) for role in ROLES)
    return {role: name for role, name in named if name is not None}


def add_trained_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", metavar="RUN|MODEL", help="a run's folder, a model's or an adapter's, or a hub name"
    )
    parser.add_argument(
        "--model", metavar="NAME|DIR", help="the base of an adapter or a LoRA run, if it has moved"
    )


def add_test_data(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", nargs="+", action="extend", required=True, metavar="FILE", help="or a folder")
    add_encoding(parser)
    add(
        "--max-length",
        type=positive_int,
        metavar="N",
        help="default: the run's, or the model's context",
    )
    add("--batch-size", type=positive_int, default=8, metavar="N", help="default %(default)s")
    add_nnpa(parser)


def refuse_given(args: argparse.Namespace, names: Sequence[str], reason: str) -> None:
    for name in names:
        if (value := getattr(args, name)) is not None and value is not False:
            raise ValueError(f"{flag(name)} does not apply: {reason}")
