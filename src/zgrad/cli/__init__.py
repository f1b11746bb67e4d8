"""The `zgrad` command. Results go to standard output, and progress to standard error."""

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from zgrad.backends.nnpa.problems import Unavailable
from zgrad.cli import evaluate, export, finetune, generate, info, ops, predict, train
from zgrad.cli.arguments import Parser
from zgrad.version import __version__

__all__ = ["main"]

_COMMANDS = {
    "train": train,
    "finetune": finetune,
    "eval": evaluate,
    "generate": generate,
    "predict": predict,
    "export": export,
    "ops": ops,
    "info": info,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 2, after one line, for a user's mistake."""
    parser = Parser(prog="zgrad", description="Train and fine-tune models on CPUs.")
    parser.add_argument("--version", action="version", version=f"zgrad {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    try:
        args = parser.parse_args(argv)
        with _plain_warnings():
            status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        return _refuse(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError:
        return _refuse("out of memory; try a smaller model, --batch-size or --max-length")
    except (ValueError, Unavailable, ModuleNotFoundError) as error:
        return _refuse(error)
    return status


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """A command's user has no use for the line of zgrad's source that warned."""
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"zgrad: warning: {message}\n"
    try:
        yield
    finally:
        warnings.formatwarning = usual


def _refuse(cause: object) -> int:
    print("zgrad:", *str(cause).splitlines(), file=sys.stderr)
    return 2
