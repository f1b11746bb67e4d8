"""The environment variables, read once at import."""

import os
import re
import sys

from zgrad.backends.nnpa.modes import set_process_default
from zgrad.backends.nnpa.problems import Unavailable
from zgrad.backends.simd import settings
from zgrad.backends.simd.cpu_limits import usable_cpus

_mistakes: list[Exception] = []


def apply_environment() -> None:
    """Follow the variables. A bad one raises, but in the command only at `check_environment`."""
    try:
        if isa := os.environ.get("ZGRAD_ISA"):
            settings.choose_isa("ZGRAD_ISA", isa)
        default = min(usable_cpus(), settings.MAX_THREADS)
        count = os.environ.get("ZGRAD_NUM_THREADS", "").strip() or str(default)
        settings.choose_threads("ZGRAD_NUM_THREADS", int(count) if count.isdecimal() else count)
        # The simulators read this one themselves.
        if not re.fullmatch(r"(\d{1,4}(\.\d*)?)?", hold := os.environ.get("ZGRAD_SIM_HOLD", "")):
            raise ValueError(f"ZGRAD_SIM_HOLD must be a number from 0 to 9999, got {hold!r}")
        mode, library = os.environ.get("ZGRAD_NNPA"), os.environ.get("ZGRAD_ZDNN_LIBRARY")
        set_process_default("ZGRAD_NNPA", mode or "auto", library or None)
    except (ValueError, Unavailable) as error:
        # The command imports the package before its own handling of mistakes can begin.
        if not _running_as_command():
            raise
        _mistakes.append(error)


def check_environment() -> None:
    if _mistakes:
        raise _mistakes[0]


def _running_as_command() -> bool:
    program = sys.argv[0]
    return (
        os.path.basename(sys.orig_argv[-len(sys.argv)] if program == "-m" else program) == "zgrad"
    )
