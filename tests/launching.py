"""Starting real ranks under mpiexec."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import helpers
from zgrad import distributed

TESTS = Path(__file__).parent


def mpiexec(count):
    """The start of a command that runs Python on `count` ranks. Skips the test without MPI."""
    if helpers.emulated:
        pytest.skip("an emulated process cannot start another")
    places = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    launcher = shutil.which("mpiexec", path=places)
    if not (launcher and distributed.is_available()):
        pytest.skip("needs mpi4py and mpiexec")
    return [launcher, "-n", str(count), sys.executable]


def run_ranks(count, *args, cwd=None, **environment):
    """Like `helpers.run_python`. The ranks can import the tests' modules."""
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    # The launcher's own timeout ends the ranks too, which killing the launcher might not.
    settings = {
        "PYTHONPATH": path,
        "MPIEXEC_TIMEOUT": "200",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
    }
    return subprocess.run(
        [*mpiexec(count), *map(str, args)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **settings, **environment},
        timeout=300,
        check=False,
    )
