"""Parsing a command line, running its command, and putting a failure into one line."""

import errno
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from zgrad.backends.nnpa.problems import Unavailable
from zgrad.cli import (
    evaluate,
    export,
    finetune,
    generate,
    info,
    launch,
    nnpa_report,
    ops,
    predict,
    script,
    train,
)
from zgrad.cli.arguments import Parser
from zgrad.environment import check_environment
from zgrad.training import ranks
from zgrad.training.engine.memory import WouldNotFit
from zgrad.training.engine.progress import Stopped, discard_output
from zgrad.version import __version__

_COMMANDS = {
    "train": train,
    "finetune": finetune,
    "eval": evaluate,
    "generate": generate,
    "predict": predict,
    "export": export,
    "run": script,
    "ops": ops,
    "nnpa-report": nnpa_report,
    "info": info,
}
_SHARED_BY_RANKS = ("train", "finetune")
_FOR_EACH_RANK = ("ops", "info", "run")


def run(words: Sequence[str]) -> int:
    parser = Parser(prog="zgrad", description="Train and fine-tune models on CPUs.")
    parser.add_argument("--version", action="version", version=f"zgrad {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    is_shared = bool(words) and words[0] in _SHARED_BY_RANKS
    cause: str | None
    try:
        with ranks.joined() if is_shared else nullcontext(), _plain_warnings():
            check_environment()
            args = parser.parse_args(words)
            if not is_shared and args.command not in _FOR_EACH_RANK:
                launch.check_alone(args.command)
            status: int = args.run(args) or 0
        sys.stdout.flush()
        if args.command != "run":
            return status
    except Stopped as stop:
        return 128 + stop.signal
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        discard_output(sys.stdout)
        status, cause = 141, None
    except KeyboardInterrupt:
        status, cause = 130, None
    except (OSError, MemoryError, ValueError, Unavailable, ModuleNotFoundError) as error:
        status, cause = 2, _cause(error)
    else:
        return script.start(args.words)

    def explain(where: str = "") -> None:
        if cause:
            print(f"zgrad: {where}{cause}", file=sys.stderr)

    if is_shared:
        launch.fail(status, explain)
    else:
        explain()
    return status


def _cause(error: Exception) -> str:
    if isinstance(error, WouldNotFit):
        return str(error)
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return "out of memory; try a smaller model, --batch-size or --max-length"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines())


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """A command's user has no use for the line of zgrad's source that warned."""
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"zgrad: warning: {message}\n"
    try:
        yield
    finally:
        warnings.formatwarning = usual
