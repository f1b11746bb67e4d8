"""The `zgrad` command. Results go to standard output, and progress to standard error."""

import sys
from collections.abc import Sequence

from zgrad.cli import script

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 2, after one line, for a user's mistake."""
    words = sys.argv[1:] if argv is None else argv
    if words and words[0] == "run" and script.can_start(words[1:]):
        return script.start(words[1:])
    from zgrad.cli import commands  # late, so that a script need not wait for the trainer to load

    return commands.run(words)
