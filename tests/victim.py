"""A `zgrad` command that gets `kill -9` at a chosen moment: FILE LINE VISIT ARGUMENT..."""

import os
import signal
import sys
from collections import Counter

from zgrad import cli

# Nothing on the disk changes between one line of these files and the next that runs.
WATCHED = ("fitting.py", "loop.py", "run_folder.py", "files.py", "safetensors.py", "saving.py")


def traced_command(argv, fatal=None):
    """Returns how often each (file, line) ran, unless `fatal`, a (file, line, visit), comes up."""
    visits = Counter()

    def on_line(frame, event, _):
        if event == "line":
            place = frame.f_code.co_filename, frame.f_lineno
            visits[place] += 1
            if (*place, visits[place]) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
        return on_line

    def on_call(frame, *_):
        is_ours = frame.f_globals.get("__name__", "").startswith("zgrad.")
        return on_line if is_ours and frame.f_code.co_filename.endswith(WATCHED) else None

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        assert cli.main(argv) == 0
    finally:
        sys.settrace(previous)
    return visits


if __name__ == "__main__":
    file, line, visit, *arguments = sys.argv[1:]
    traced_command(arguments, (file, int(line), int(visit)))
