"""What `mpiexec` tells a rank before MPI has started, and how a rank makes it end the job."""

import functools
import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

from zgrad.distributed.channel import mpi


def launched_size() -> int:
    """How many ranks the launcher says that it started."""
    return _first_set("PMI_SIZE", "OMPI_COMM_WORLD_SIZE") or 1  # MPICH's, Open MPI's


def launched_on_host() -> tuple[int, int]:
    """This rank's place among those on its host, and their number, or zeros if that is unknown."""
    return (
        _first_set("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"),
        _first_set("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    )


def abort(status: int) -> NoReturn:
    """End every rank of the job at once."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    time.sleep(0.2)  # the launcher drops the output that it has not yet passed on
    if sys.modules.get("mpi4py.MPI") and mpi().Is_initialized() and not mpi().Is_finalized():
        mpi().COMM_WORLD.Abort(status)
    # MPICH lets the others wait for a rank that exits before starting MPI, but not for one killed.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
    os._exit(status)


@functools.cache
def abort_on_errors(rank: int) -> None:
    """Have an uncaught error end the job, once it has been printed."""
    print_error, process = sys.excepthook, os.getpid()

    def fail(*error: Any) -> None:
        if os.getpid() != process:  # a forked child is no rank
            print_error(*error)
            return
        try:
            print(f"Rank {rank} failed:", file=sys.stderr)
            print_error(*error)
        finally:
            abort(1)

    sys.excepthook = fail


def _first_set(*variables: str) -> int:
    values = (os.environ.get(name, "") for name in variables)
    return next((int(value) for value in values if value.isdecimal()), 0)


if launched_size() > 1:
    abort_on_errors(_first_set("PMI_RANK", "OMPI_COMM_WORLD_RANK"))
