"""Show what zgrad found on this machine."""

import argparse
import json
import platform
import sys

import numpy as np

from zgrad.backends.simd import settings
from zgrad.version import __version__


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    facts = {
        "zgrad": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "machine": platform.machine(),
        "byte_order": sys.byteorder,
        "isa": settings.get_isa(),
        "available_isas": settings.available_isas(),
        "threads": settings.get_num_threads(),
    }
    if args.json:
        print(json.dumps(facts, indent=2))
        return 0
    for name, value in facts.items():
        print(f"{name:15} {', '.join(value) if isinstance(value, list) else value}")
    return 0
