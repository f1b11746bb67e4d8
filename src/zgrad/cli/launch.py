"""A command that `mpiexec` has started several times, and that speaks as if it were one process."""

import time
from collections.abc import Callable

from zgrad import distributed
from zgrad.distributed import world
from zgrad.distributed.launcher import abort, launched, launched_on_host
from zgrad.training import ranks

_PATIENCE = 3.0  # seconds, for the other ranks to meet the same error
_HEAD_START = 0.3  # of each rank over the next, so that only one of a few that fail is heard
_MOST_HEAD_STARTS = 10


def check_alone(command: str) -> None:
    """For a command that ranks do not share, and would each do in full."""
    if (launch := launched()).ranks > 1:
        raise ValueError(
            f"{command} runs in one process, but {launch.evidence} says that a launcher started"
            " several; run it without the launcher, or unset that variable"
        )


def fail(status: int, explain: Callable[[str], None]) -> None:
    """End the job, with `explain(where)` called once: by the leader, if every rank has failed."""
    if ranks.size() == 1 and launched().ranks == 1:
        explain("")
    elif not distributed.is_initialized():
        _fail_unjoined(status, explain)
    elif not world.failed_together(_PATIENCE + _HEAD_START * min(ranks.rank(), _MOST_HEAD_STARTS)):
        try:
            explain(f"rank {ranks.rank()}: ")
        finally:
            abort(status)
    elif ranks.leads():
        explain("")


def _fail_unjoined(status: int, explain: Callable[[str], None]) -> None:
    """Without MPI the ranks cannot confer, so the first on each host speaks for the rest there."""
    place, count = launched_on_host()
    if place:
        time.sleep(1)  # or the launcher may end that one before it has spoken
        return
    explain("")
    if 0 < count < launched().ranks:
        abort(status)  # another host may have MPI, and would wait for ever
