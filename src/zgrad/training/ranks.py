"""The ranks that take a run's steps together. A lone process is the only rank, and needs no MPI.

Every rank reads each whole batch, and keeps its own rows. So the data's order does not depend on
the number of ranks, and each of them knows a step's total weight without asking.
"""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import numpy as np
from numpy.typing import ArrayLike

from zgrad import distributed
from zgrad.backends.dtypes import uint8
from zgrad.backends.storage import Array
from zgrad.core.generator import manual_seed
from zgrad.core.interop import from_numpy, values_of
from zgrad.core.tensor import Tensor
from zgrad.distributed.launcher import may_have_peers
from zgrad.ops.tensor.creation import tensor, zeros
from zgrad.training.batches import Batch

LEADER = 0  # the rank that writes and prints


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else LEADER


def leads() -> bool:
    return rank() == LEADER


@contextmanager
def joined() -> Iterator[None]:
    """Join the other ranks, if there are any. In the block, only the leader is heard."""
    if may_have_peers() and not distributed.is_initialized():
        try:
            distributed.init_process_group()
        except RuntimeError as error:  # a mismatch of launcher, byte orders or versions
            raise ValueError(str(error)) from None
    if leads():
        yield
        return
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        yield


def own_rows(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Deals the rows round, on from batch to batch, so that batches of one row are shared too."""
    first, stride = rank(), size()
    for batch in batches:
        if own := batch[first::stride]:
            yield own
        first = (first - len(batch)) % stride


def seed_step(seed: int, step: int) -> None:
    """Each rank gets dropout of its own, which a resumed run finds again from the step's number."""
    if size() > 1:
        manual_seed(int(np.random.SeedSequence([seed, step, rank()]).generate_state(1, "u8")[0]))


def total(numbers: ArrayLike) -> Array:
    """Summed over the ranks, which must all give one shape and dtype."""
    return _reduced(numbers, distributed.ReduceOp.SUM)


def gathered(rows: Array) -> Array:
    """Every rank's rows, one rank after another. All must give one dtype and one shape of row."""
    if size() == 1:
        return rows
    ends = total(len(rows) * (np.arange(size()) == rank())).cumsum()
    whole = np.zeros((ends[-1], *rows.shape[1:]), rows.dtype)
    whole[ends[rank()] - len(rows) : ends[rank()]] = rows
    return total(whole)


def highest(number: int) -> int:
    return int(_reduced(number, distributed.ReduceOp.MAX))


def _reduced(numbers: ArrayLike, op: distributed.ReduceOp) -> Array:
    if size() == 1:
        return np.array(numbers)
    shared = from_numpy(np.array(numbers))
    distributed.all_reduce(shared, op)
    return values_of(shared)


def broadcast(tensors: Iterable[Tensor]) -> None:
    if size() > 1:
        for each in tensors:
            distributed.broadcast(each.detach(), LEADER)


def from_leader(answer: Callable[[], str]) -> str:
    """Only the leader calls `answer`, and every rank gets the result. If it raises, so do all."""
    if size() == 1:
        return answer()
    data = None
    try:
        data = answer().encode(errors="surrogateescape") if leads() else None
    finally:
        length = highest(-1 if data is None else len(data))
    if length < 0:
        raise ValueError(f"rank {LEADER} has failed")
    shared = zeros(length, dtype=uint8) if data is None else tensor(list(data), dtype=uint8)
    broadcast([shared])
    return values_of(shared).tobytes().decode(errors="surrogateescape")


def check_alike(what: str, value: object) -> None:
    """Hosts may have different files under one name."""
    checksum = zlib.crc32(ascii(value).encode())
    if highest(checksum) != -highest(-checksum):
        raise ValueError(f"the ranks do not all see the same {what}; give them one file system")
