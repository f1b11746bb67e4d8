"""The job's ranks: joining them, grouping them and parting from them."""

import atexit
import functools
import importlib.util
import inspect
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, TypeVar, cast

import numpy as np

from zgrad.distributed.channel import Channel, mpi
from zgrad.distributed.cores import share_cores
from zgrad.distributed.launcher import abort_on_errors, launched
from zgrad.distributed.transfer import Traffic, Transfer
from zgrad.ops.checks import check_choice
from zgrad.ops.shapes import whole_number

F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_TIMEOUT = timedelta(minutes=30)
_WIRE_VERSION = 1


class ProcessGroup:
    """Some of the job's ranks. `new_group` makes one."""

    def __init__(self, channel: Channel | None) -> None:
        self._channel = channel

    def rank(self) -> int:
        """This process's place in the group, or -1 if it is not a member."""
        return self._channel.rank if self._channel else -1

    def size(self) -> int:
        """The number of members, or -1 if this process is not one."""
        return self._channel.size if self._channel else -1


class group:
    """`group.WORLD` stands for all the ranks, wherever a group is asked for."""

    WORLD = None


class _Job:
    world: Channel | None = None
    channels: tuple[Channel, ...] = ()
    process = 0
    ranks_on_host = 1
    alarm: Any = None  # a communicator that only `failed_together` uses


def is_available() -> bool:
    """Whether the `mpi` extra is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Whether `init_process_group` has been called, and not undone."""
    return _Job.world is not None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
) -> None:
    """Join the ranks that `mpiexec` started. Without it, this process is the only rank.

    `world_size` and `rank`, if given, must be the launcher's. A wait for other ranks raises after
    `timeout`. The ranks on one host share out its cores, and an uncaught error ends the whole job.
    """
    op = "init_process_group"
    check_choice(op, "backend", backend, (None, "mpi"))
    check_choice(op, "init_method", init_method, (None, "env://"))
    seconds = _seconds(op, DEFAULT_TIMEOUT if timeout is None else timeout)
    if is_initialized():
        raise RuntimeError(f"{op}: it has been called already")
    comm = mpi().COMM_WORLD
    size = comm.Get_size()
    if size < (launch := launched()).ranks:
        raise RuntimeError(
            f"{op}: {launch.evidence} says that a launcher started at least {launch.ranks} ranks,"
            f" but MPI sees {size}; use the mpiexec of the MPI that mpi4py loads, which is"
            f" {mpi().get_vendor()[0]}, or unset that variable to run alone"
        )
    if size > 1:
        abort_on_errors(comm.Get_rank())
    for name, given, real in ("world_size", world_size, size), ("rank", rank, comm.Get_rank()):
        if given not in (-1, real):
            raise ValueError(f"{op}: {name} is {given}, but the launcher's is {real}")
    _check_alike(op, comm)
    _Job.process, _Job.ranks_on_host = os.getpid(), share_cores(comm)
    _Job.alarm = _Job.alarm or comm.Dup()
    _Job.world = _open(comm.Dup(), range(size), seconds)


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Leave a group. Leaving the world leaves every group, and waits until all ranks have."""
    if group is not None:
        if group._channel:
            group._channel.leave()
        return
    channel_of("destroy_process_group", None)
    channels, _Job.channels, _Job.world = _Job.channels, (), None
    for channel in channels:
        channel.leave()
    for channel in channels:
        while not channel.all_have_left():
            time.sleep(0.001)
        channel.comm.Free()


def new_group(
    ranks: Iterable[int] | None = None, timeout: timedelta | None = None, backend: str | None = None
) -> ProcessGroup:
    """A group of `ranks`, in ascending order. Every rank of the job must make the same call."""
    op = "new_group"
    world = channel_of(op, None)
    check_choice(op, "backend", backend, (None, "mpi"))
    seconds = world.timeout if timeout is None else _seconds(op, timeout)
    members = world.ranks if ranks is None else sorted(whole_number(op, "a rank", r) for r in ranks)
    if len(set(members) & set(world.ranks)) != len(members):
        raise ValueError(f"{op}: expected distinct ranks below {world.size}, got {members}")
    Transfer(op, world).agree(str(members))
    is_member = world.rank in members
    comm = world.comm.Split(0 if is_member else mpi().UNDEFINED, world.rank)
    return ProcessGroup(_open(comm, members, seconds) if is_member else None)


def get_rank(group: ProcessGroup | None = None) -> int:
    """This process's place in `group`, or -1 if it is not a member."""
    return channel_of("get_rank", None).rank if group is None else group.rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """The number of ranks in `group`, or -1 if this process is not one of them."""
    return channel_of("get_world_size", None).size if group is None else group.size()


def get_process_group_ranks(group: ProcessGroup | None) -> list[int]:
    """The members' ranks in the world."""
    return list(channel_of("get_process_group_ranks", group).ranks)


def get_backend(group: ProcessGroup | None = None) -> str:
    """Always "mpi"."""
    channel_of("get_backend", group)
    return "mpi"


def ranks_on_host() -> int:
    """How many of the job's ranks share this one's memory, itself included."""
    return _Job.ranks_on_host


def bytes_sent() -> int:
    """Of the tensors that this rank has handed to MPI so far."""
    return Traffic.bytes


def failed_together(seconds: float) -> bool:
    """Call once, on an error: whether every rank has one within `seconds`, whatever is pending."""
    if _Job.alarm is None:
        return True  # what stops `init_process_group` stops it on every rank
    request, deadline = _Job.alarm.Ibarrier(), time.monotonic() + seconds
    while not request.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def channel_of(op: str, group: ProcessGroup | None) -> Channel:
    if _Job.world is None:
        raise ValueError(f"{op}: there is no process group yet; call init_process_group first")
    if group is None:
        return _Job.world
    if not isinstance(group, ProcessGroup):
        raise TypeError(f"{op}: group must be a ProcessGroup or None, got {type(group).__name__}")
    if group._channel is None:
        raise ValueError(f"{op}: rank {_Job.world.rank} is not a member of the group")
    return group._channel


def private_channel(op: str, group: ProcessGroup | None, details: str) -> Channel:
    """A new channel among a group's ranks, once they have agreed on `details`."""
    shared = channel_of(op, group)
    Transfer(op, shared).agree(details)
    return _open(shared.comm.Dup(), shared.ranks, shared.timeout)


def for_members(function: F) -> F:
    """As in PyTorch, a rank outside the `group` may make the call too, and only gets a warning."""
    position = list(inspect.signature(function).parameters).index("group")

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        group = args[position] if position < len(args) else kwargs.get("group")
        if not isinstance(group, ProcessGroup) or group._channel:
            return function(*args, **kwargs)
        warnings.warn(f"{function.__name__}: this rank is not in the group", stacklevel=2)
        return None

    return cast(F, guarded)


def _open(comm: Any, ranks: Iterable[int], timeout: float) -> Channel:
    channel = Channel(comm, list(ranks), timeout)
    _Job.channels += (channel,)
    return channel


def _seconds(op: str, timeout: object) -> float:
    if not isinstance(timeout, timedelta) or timeout <= timedelta(0):
        raise TypeError(f"{op}: timeout must be a positive timedelta, got {timeout!r}")
    return timeout.total_seconds()


def _check_alike(op: str, comm: Any) -> None:
    """Tensors travel as they lie in memory. Single bytes, as here, mean the same to all."""
    facts = np.zeros((comm.Get_size(), 2), np.uint8)
    facts[comm.Get_rank()] = sys.byteorder == "big", _WIRE_VERSION
    comm.Allgather(mpi().IN_PLACE, facts)
    is_big, versions = facts.T.tolist()
    if len(set(is_big)) > 1:
        raise RuntimeError(
            f"{op}: all ranks must have one byte order, but rank {is_big.index(1)} is big-endian"
            f" and rank {is_big.index(0)} little-endian"
        )
    if len(set(versions)) > 1:
        raise RuntimeError(f"{op}: the ranks run versions of zgrad that cannot work together")


@atexit.register
def _leave_at_exit() -> None:
    """So that no rank waits for this one. A forked child is no rank."""
    if is_initialized() and _Job.process == os.getpid() and not mpi().Is_finalized():
        destroy_process_group()
