"""Run a Python script that was written for PyTorch, with `torch` meaning zgrad."""

import argparse
import os
import re
import runpy
import sys
from collections.abc import Sequence

from zgrad.backends.nnpa.problems import Unavailable
from zgrad.compat.alias import install_as_torch, lacks
from zgrad.core.tensor import Tensor
from zgrad.environment import check_environment
from zgrad.nn.module import Module

# Any other missing attribute of a module is the script's own.
_MODULE_METHODS = """
    compile cuda register_backward_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_state_dict_post_hook register_state_dict_pre_hook
    to_empty type xpu
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs=argparse.PARSER, metavar="SCRIPT", help="the script, and then its arguments"
    )


def run(args: argparse.Namespace) -> None:
    """Only checks. The script's own errors are no mistakes in the command, so `start` runs it."""
    with open(args.words[0], "rb"):
        pass


def can_start(words: Sequence[str]) -> bool:
    """Whether there is neither a flag for zgrad nor a mistake to report."""
    try:
        check_environment()
        run(argparse.Namespace(words=words))
    except (IndexError, OSError, ValueError, Unavailable):
        return False
    return not words[0].startswith("-")


def start(words: Sequence[str]) -> int:
    """As `python SCRIPT` would, but with no frame of zgrad's own at the top of a traceback."""
    sys.argv, path = list(words), os.path.abspath(words[0])
    install_as_torch()
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        runpy.run_path(words[0], run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and os.path.abspath(frames.tb_frame.f_code.co_filename) != path:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        if name := _missing_name(error):
            print(lacks(name), file=sys.stderr)
        return 1
    return 0


def _missing_name(error: Exception) -> str | None:
    """Where Python's own message does not blame zgrad."""
    if isinstance(error, AttributeError) and isinstance(error.obj, Tensor):
        return f"zgrad.Tensor.{error.name}"
    if isinstance(error, AttributeError) and isinstance(error.obj, Module):
        return f"zgrad.nn.Module.{error.name}" if error.name in _MODULE_METHODS.split() else None
    found = re.match(r"cannot import name '(\w+)' from '(zgrad[\w.]*)'", str(error))
    return f"{found[2]}.{found[1]}" if found else None
