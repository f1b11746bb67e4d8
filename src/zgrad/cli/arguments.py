"""Flags, made from the options that the Python API takes as keywords."""

import argparse
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from zgrad.formats.run_folder import Checkpoint
from zgrad.training import Run, load_run
from zgrad.training.options import Options, flag


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(**options, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def add_options(parser: argparse.ArgumentParser, options: type[Options]) -> None:
    for name, field in options.model_fields.items():
        kind, *others = get_args(field.annotation) or [field.annotation]
        form: dict[str, Any] = {"metavar": field.title}
        if field.annotation is bool:
            form = {"action": "store_true", "default": None}
        elif bool in others:  # a switch that may take a value
            form |= {"nargs": "?", "const": True, "type": Path}
        elif get_origin(kind) is Literal:
            form["choices"] = get_args(kind)
        elif list[str] in get_args(kind):
            form |= {"nargs": "+", "action": "extend"}
        parser.add_argument(flag(name), help=field.description, **form)


def options_of(args: argparse.Namespace, options: type[Options]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in options.model_fields}


def add_data(parser: argparse.ArgumentParser, help: str, required: bool = False) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        nargs="+",
        action="extend",
        required=required,
        metavar="FILE",
        help=help,
    )


def add_trained_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", metavar="RUN|MODEL", help="a run's folder, a model's or an adapter's, or a hub name"
    )
    parser.add_argument(
        "--model", metavar="NAME|DIR", help="the base of an adapter or a LoRA run, if it has moved"
    )
    parser.add_argument(
        "--checkpoint", choices=get_args(Checkpoint), help="default: the one that the run ended on"
    )


def trained_model(args: argparse.Namespace) -> Run:
    return load_run(args.name, args.model, args.checkpoint)
