"""An operation in flight: its MPI requests, the memory that they use, and the wait for them."""

import os
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, Protocol

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import Array, empty, settle, storage_of
from zgrad.core.grad_mode import no_grad
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.distributed.channel import Channel, mpi
from zgrad.ops.aliasing import check_writable
from zgrad.ops.checks import array_of

MAX_BYTES = 2**30  # in one call of MPI, whose counts may have only 32 bits
LABEL_BYTES = 128
_PATIENCE = 0.25  # seconds, after which a wait looks for deserters, and may sleep
_NAP = 0.001


class Work(Protocol):
    """An operation that has begun. Leave its tensors alone until it has completed."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Return True once it has completed, or raise after `timeout`."""

    def is_completed(self) -> bool:
        """Move it along without waiting, and say whether it has completed."""


class Traffic:
    """The bytes of tensors that this rank has sent in messages or put into collectives."""

    bytes = 0


class Transfer:
    """Collects an operation's requests, and what remains to be done once MPI has completed them."""

    def __init__(self, op: str, channel: Channel) -> None:
        if not channel.is_open:
            raise RuntimeError(f"{op}: the process group has been destroyed")
        self.op, self.channel = op, channel
        self.requests: list[Any] = []
        self.afterwards: list[Callable[[], object]] = []
        self.failure: Exception | None = None
        self._arrays: list[Array] = []
        self._agreement: tuple[Any, Array] | None = None

    def outgoing(self, tensor: Tensor, dtype: DType | None = None) -> Array:
        """The values as a vector, which may be the tensor's own memory."""
        array = dense_array(self.op, tensor)
        if _is_flat(array, dtype):
            return self.hold(settle(array).reshape(-1))
        staged = empty(array.shape, (dtype or tensor.dtype)._numpy)
        kernels.copy(staged, array)
        return self.hold(settle(staged).reshape(-1))

    def incoming(self, tensor: Tensor, dtype: DType | None = None, filled: bool = False) -> Array:
        """A vector whose values end up in `tensor`. If `filled`, it starts with the tensor's."""
        array = writable_array(self.op, tensor)
        if filled or _is_flat(array, dtype):
            vector = self.outgoing(tensor, dtype)
        else:
            vector = self.hold(empty((array.size,), (dtype or tensor.dtype)._numpy))
        if not _is_flat(array, dtype):
            self.afterwards.append(lambda: kernels.copy(array, vector.reshape(array.shape)))
            return vector

        def count_write() -> None:
            storage_of(array).version += 1

        count_write()  # now too, since MPI may write at any time from here on
        self.afterwards.append(count_write)
        return vector

    def hold(self, array: Array) -> Array:
        self._arrays.append(array)
        return array

    def add(self, request: Any) -> None:
        """From its first request on, it outlives a caller who drops it: MPI uses its memory."""
        if not self.requests:
            while _in_flight and _in_flight[0]._is_delivered():
                _in_flight.popleft()
            _in_flight.append(self)
        self.requests.append(request)

    def add_collective(self, request: Any, sent_bytes: int = 0) -> None:
        self.channel.collectives += 1
        Traffic.bytes += sent_bytes
        self.add(request)

    def agree(self, details: str, blocking: bool = True) -> None:
        """Have the ranks compare their calls: now, or else before the wait for the data."""
        mine = self.hold(label(f"{self.op}({details})"))
        labels = np.empty((self.channel.size, LABEL_BYTES), np.uint8)
        request = self.channel.comm.Iallgather(mine, labels)
        self.add_collective(request)
        self._agreement = request, labels
        if blocking:
            self._poll(self._has_agreed, None)

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._poll(self.is_completed, timeout)
        return True

    def is_completed(self) -> bool:
        if not (self._has_agreed() and self._is_delivered()):
            return False
        while self.afterwards and not self.failure:
            self.afterwards.pop(0)()
        if self.failure:
            raise self.failure
        return True

    def _is_delivered(self) -> bool:
        try:
            delivered = self._test()
        except mpi().Exception as error:
            self.failure = self.failure or RuntimeError(f"{self.op}: MPI failed: {error}")
            return True  # the arrays stay, for any request that is still running
        if delivered and not self.failure:
            self._arrays.clear()
        return delivered

    def _test(self) -> bool:
        return bool(mpi().Request.Testall(self.requests))

    def _deserters(self) -> list[int]:
        return self.channel.deserters()

    def _has_agreed(self) -> bool:
        if self._agreement:
            request, labels = self._agreement
            if not request.Test():
                return False
            for rank, theirs in zip(self.channel.ranks, labels, strict=True):
                if (theirs != labels[0]).any():
                    raise RuntimeError(
                        f"{self.op}: the ranks disagree: rank {self.channel.ranks[0]} called"
                        f" {text_of(labels[0])}, and rank {rank} called {text_of(theirs)}"
                    )
            self._agreement = None
        return True

    def _poll(self, is_done: Callable[[], bool], timeout: timedelta | None) -> None:
        """MPI's own wait has no timeout, and would keep Python from handling signals."""
        start = time.monotonic()
        limit = timeout.total_seconds() if timeout else self.channel.timeout
        while not is_done():
            waited = time.monotonic() - start
            if waited > limit:
                raise RuntimeError(f"{self.op}: timed out after {limit:g} s of waiting for a rank")
            if waited > _PATIENCE and (gone := self._deserters()):
                raise RuntimeError(f"{self.op}: rank {gone[0]} has left without taking part")
            if waited > _PATIENCE and self._agreement:  # no data is moving yet
                time.sleep(_NAP)
            else:
                os.sched_yield()


_in_flight: deque[Transfer] = deque()


def dense_array(op: str, tensor: Tensor) -> Array:
    if isinstance(tensor, Tensor) and tensor.is_sparse:
        raise NotImplementedError(f"{op}: cannot send a sparse tensor; use to_dense()")
    return array_of(op, tensor)


def writable_array(op: str, tensor: Tensor) -> Array:
    array = dense_array(op, tensor)
    with no_grad():
        check_writable(op, tensor)
    return array


def fresh_copy(op: str, tensor: Tensor) -> Tensor:
    """The values, contiguous and with no history."""
    array = dense_array(op, tensor)
    copy = empty(array.shape, array.dtype)
    kernels.copy(copy, array)
    return wrap(copy)


def signature(op: str, tensor: Tensor) -> str:
    """What the ranks must agree on about a tensor."""
    dense_array(op, tensor)
    return describe(tensor)


def pieces(vector: Array) -> Iterator[Array]:
    """A vector in parts that are each small enough for MPI."""
    step = MAX_BYTES // vector.itemsize
    return (vector[start : start + step] for start in range(0, len(vector), step))


def as_bytes(vector: Array) -> Array:
    return vector.view(np.uint8)


def label(text: str) -> Array:
    """Text as (LABEL_BYTES,) bytes. A checksum stands in for what does not fit."""
    data = text.encode()
    if len(data) > LABEL_BYTES:
        data = data[: LABEL_BYTES - 16] + f"... (#{zlib.crc32(data):08x})".encode()
    return np.frombuffer(data.ljust(LABEL_BYTES), np.uint8)


def text_of(label: Array) -> str:
    return label.tobytes().decode(errors="replace").rstrip()


def _is_flat(array: Array, dtype: DType | None) -> bool:
    return array.flags.c_contiguous and (dtype is None or dtype._numpy == array.dtype)
