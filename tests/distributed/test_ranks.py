"""`zgrad.distributed` on real ranks. The checks that they run are in ranks/."""

import functools
import sys

import pytest

import zgrad
from helpers import run_python
from launching import run_ranks
from ranks import CHECKS
from zgrad import distributed as dist
from zgrad.backends.simd.cpu_limits import usable_cpus
from zgrad.distributed.channel import mpi
from zgrad.distributed.cores import share_of_cores
from zgrad.utils.data import DistributedSampler

PROLOGUE = "import os, sys, zgrad; from zgrad import distributed as dist\n"
JOINED = PROLOGUE + "dist.init_process_group(); rank = dist.get_rank()\n"


@functools.cache
def job(size):
    return run_ranks(size, "-m", "ranks")


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("size", [2, 3])
def test_on_every_rank(size, check):
    assert f"passed {check}" in job(size).stdout.splitlines(), job(size).stderr


@pytest.mark.parametrize("size", [2, 3])
def test_a_job_ends_cleanly(size):
    assert job(size).returncode == 0, job(size).stderr


def test_an_error_on_one_rank_ends_the_job():
    result = run_ranks(2, "-c", JOINED + "1 / 0 if rank else __import__('time').sleep(1000)")
    assert result.returncode == 1
    assert "Rank 1 failed" in result.stderr
    assert "ZeroDivisionError" in result.stderr


def test_so_does_one_before_that_rank_has_joined():
    script = (
        "rank = os.environ.get('PMI_RANK') or os.environ['OMPI_COMM_WORLD_RANK']\n"
        "1 / 0 if rank == '1' else dist.init_process_group()"
    )
    result = run_ranks(2, "-c", PROLOGUE + script, MPIEXEC_TIMEOUT="60")
    assert result.returncode
    assert "Rank 1 failed" in result.stderr
    assert "timed out" not in (result.stdout + result.stderr).lower()


def test_nobody_waits_for_a_rank_that_has_left():
    """But those that do not need it go on."""
    script = (
        "if rank == 2: sys.exit()\n"
        "if rank == 1: __import__('time').sleep(0.5); dist.send(zgrad.ones(1), 0); sys.exit()\n"
        "print('from', dist.recv(zgrad.ones(1), 1))\n"
        "dist.recv(zgrad.ones(1), 2)"
    )
    result = run_ranks(3, "-c", JOINED + script)
    assert result.returncode == 1
    assert "from 1" in result.stdout
    assert "recv: rank 2 has left without taking part" in result.stderr


def test_a_receive_from_any_rank_ends_when_all_have_left():
    script = (
        "if rank == 2: sys.exit()\n"
        "if rank == 1: __import__('time').sleep(0.5); dist.send(zgrad.ones(1), 0); sys.exit()\n"
        "print('from', dist.recv(zgrad.ones(1)))\n"
        "dist.irecv(zgrad.ones(1)).wait(__import__('datetime').timedelta(seconds=5))"
    )
    result = run_ranks(3, "-c", JOINED + script)
    assert (result.returncode, "from 1" in result.stdout) == (1, True)
    assert "irecv: rank 1 has left without taking part" in result.stderr


def test_mixed_byte_orders_are_refused():
    """One rank only claims to have the other order."""
    script = (
        "from mpi4py import MPI\n"
        "sys.byteorder = ['little', 'big'][MPI.COMM_WORLD.rank]; dist.init_process_group()"
    )
    result = run_ranks(2, "-c", PROLOGUE + script)
    assert result.returncode == 1
    assert "rank 1 is big-endian and rank 0 little-endian" in result.stderr


def test_ranks_share_out_the_cores_unless_told_otherwise():
    script = (
        "counts = [zgrad.get_num_threads()]\n"
        "dist.destroy_process_group()\n"
        f"os.environ['ZGRAD_NUM_THREADS'] = '{usable_cpus()}'\n"
        f"zgrad.set_num_threads({usable_cpus()})\n"
        "dist.init_process_group()\n"
        "sys.stdout.write(f'{[*counts, zgrad.get_num_threads()]}\\n')"
    )
    unbound = {"ZGRAD_NUM_THREADS": "", "OMPI_MCA_hwloc_base_binding_policy": "none"}
    result = run_ranks(2, "-c", JOINED + script, **unbound)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == [str([max(1, usable_cpus() // 2), usable_cpus()])] * 2


@pytest.mark.parametrize(
    ("masks", "quotas", "threads"),
    [
        ([range(8)] * 2, [], 4),
        ([range(9)] * 3, [], 3),
        ([range(2)] * 3, [], 1),
        ([range(4), range(4, 8)], [], 4),  # bound to cores
        ([range(4), range(4), range(4, 8), range(4, 8)], [], 2),  # bound to sockets
        ([range(64)] * 2, [16, 4], 2),
        ([range(4), range(4, 8)], [4], 2),
    ],
)
def test_a_rank_s_share_of_the_cores(masks, quotas, threads):
    assert share_of_cores(masks[0], masks, quotas) == threads


def test_one_process_is_a_world_of_its_own():
    script = (
        "assert 'zgrad.distributed' not in sys.modules\n"
        "dist = zgrad.distributed\n"
        "assert 'mpi4py' not in sys.modules\n"
        "if not dist.is_available(): sys.exit()\n"
        "dist.init_process_group('mpi', rank=0, world_size=1)\n"
        "model = zgrad.nn.parallel.DistributedDataParallel(zgrad.nn.Linear(1, 1))\n"
        "model(zgrad.ones(1)).backward()\n"
        "assert model.module.bias.grad.item() == dist.get_world_size() == 1"
    )
    result = run_python("-c", "import sys, zgrad\n" + script)
    assert result.returncode == 0, result.stderr


def test_mistakes_before_there_are_ranks(monkeypatch):
    assert not dist.is_initialized()
    with pytest.raises(ValueError, match="all_reduce: there is no process group yet"):
        dist.all_reduce(zgrad.ones(1))
    with pytest.raises(ValueError, match="backend must be one of None, 'mpi'; got 'nccl'"):
        dist.init_process_group("nccl")
    for name in ("mpi4py", "mpi4py.MPI"):
        monkeypatch.setitem(sys.modules, name, None)
    mpi.cache_clear()
    assert not dist.is_available()
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[mpi\]"'):
        dist.init_process_group()


@pytest.mark.parametrize(
    ("length", "drop_last", "shares"),
    [
        (7, False, [[0, 3, 6], [1, 4, 0], [2, 5, 1]]),
        (7, True, [[0, 3], [1, 4], [2, 5]]),
        (1, False, [[0], [0], [0]]),
        (2, True, [[], [], []]),
        (0, False, [[], [], []]),
    ],
)
def test_the_sampler_gives_each_rank_equally_many(length, drop_last, shares):
    for rank, share in enumerate(shares):
        sampler = DistributedSampler(range(length), 3, rank, shuffle=False, drop_last=drop_last)
        assert (list(sampler), len(sampler)) == (share, len(share))


def test_the_sampler_shuffles_alike_on_every_rank():
    def shares(epoch, seed=0):
        samplers = [DistributedSampler(range(30), 3, rank, seed=seed) for rank in range(3)]
        for sampler in samplers:
            sampler.set_epoch(epoch)
        return [index for sampler in samplers for index in sampler]

    assert sorted(shares(0)) == sorted(shares(1)) == list(range(30))
    assert shares(0) == shares(0) != shares(1)
    assert shares(0) != shares(0, seed=9)
    with pytest.raises(ValueError, match="no rank 3 among 3"):
        DistributedSampler(range(30), 3, 3)
