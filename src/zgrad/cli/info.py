"""Show what zgrad found on this machine."""

import argparse
import json
import platform
import sys
from typing import Any

import numpy as np

from zgrad.backends import nnpa
from zgrad.backends.simd import settings
from zgrad.version import __version__


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def facts(mode: str | None = None) -> dict[str, Any]:
    return {
        "zgrad": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "machine": platform.machine(),
        "byte_order": sys.byteorder,
        "isa": settings.get_isa(),
        "available_isas": settings.available_isas(),
        "threads": settings.get_num_threads(),
        "nnpa": nnpa.describe(mode),
    }


def run(args: argparse.Namespace) -> None:
    if args.json:
        print(json.dumps(facts(), indent=2))
    else:
        _print(facts())


def _print(facts: dict[str, Any], indent: str = "") -> None:
    for name, value in facts.items():
        if isinstance(value, dict):
            print(f"{indent}{name}")
            _print(value, f"{indent}  ")
        else:
            print(f"{indent + name:19} {', '.join(value) if isinstance(value, list) else value}")
