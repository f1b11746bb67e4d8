"""What a launcher tells a rank before MPI has started, and how a rank makes it end the job."""

import functools
import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from zgrad.distributed.channel import mpi

# The variables of MPICH's mpiexec and its kin, Open MPI's and MVAPICH's, and then of PMIx and PALS.
_MPI_SIZES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"
_MPI_RANKS = (
    *("PMI_RANK", "PMI_ID", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK"),
    *("PMIX_RANK", "PALS_RANKID"),
)


class Launch(NamedTuple):
    ranks: int  # at least
    evidence: str  # the variable that says so, with its value


def launched() -> Launch:
    """How many ranks the environment shows that a launcher has started."""
    sizes, places = [*_MPI_SIZES, "MPI_LOCALNRANKS"], list(_MPI_RANKS)
    if not _first_set(*sizes):  # or srun may have started only mpiexec's helpers
        # Not SLURM_NTASKS, which the lone process of a batch script has too.
        sizes.append("SLURM_STEP_NUM_TASKS")
        places.append("SLURM_PROCID")
    counts = {name: _first_set(name) for name in (*sizes, "WORLD_SIZE")}  # the last is torchrun's
    counts |= {name: _first_set(name) + 1 for name in places}
    name = max(counts, key=counts.__getitem__)
    return Launch(counts[name], f"{name}={os.environ.get(name)}")


def may_have_peers() -> bool:
    """Some launchers give a rank only its number, and leave the count to MPI."""
    is_counted = _first_set(*_MPI_SIZES, "SLURM_STEP_NUM_TASKS")
    return launched().ranks > 1 or (_has_mpi_rank() and not is_counted)


def _has_mpi_rank() -> bool:
    return any(name in os.environ for name in _MPI_RANKS)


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


if _has_mpi_rank() and may_have_peers():
    abort_on_errors(_first_set(*_MPI_RANKS))
