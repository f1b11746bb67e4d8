"""Combining the ranks' gradients, a bucket at a time, while backward is still running."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from zgrad.autograd import engine
from zgrad.backends import kernels
from zgrad.backends.context import in_phase
from zgrad.backends.dtypes import int32
from zgrad.core.interop import values_of
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.distributed.reduce_ops import ReduceOp, Reduction
from zgrad.distributed.transfer import Transfer
from zgrad.distributed.world import ProcessGroup, private_channel
from zgrad.ops.tensor.creation import empty, tensor

MEBIBYTE = 2**20
DEFAULT_BUCKET_BYTES = 25 * MEBIBYTE
_NAME = "gradient all-reduce"


class GradientReducer:
    """Gives each parameter's `.grad` the sum, or another reduction, of all the ranks'.

    Call `arm` before a step's last backward, and then `finish` on every rank, even one that ran no
    backward. A bucket leaves when it and all before it are full, so every rank sends them in one
    order, whichever parameters it used. A missing gradient counts as zeros, a sparse one is made
    dense, and a parameter that has none on any rank keeps None.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        group: ProcessGroup | None = None,
        op: ReduceOp = ReduceOp.SUM,
        bucket_bytes: int = DEFAULT_BUCKET_BYTES,
    ) -> None:
        # Backward reaches the parameters in about the reverse of their order.
        self.parameters = list(dict.fromkeys(parameters))[::-1]
        self.buckets = list(_bucketed(self.parameters, bucket_bytes))
        details = f"{bucket_bytes} bytes a bucket; {', '.join(map(describe, self.parameters))}"
        self._channel, self._op = private_channel(_NAME, group, details), op
        self._known = set(self.parameters)
        self._reset()

    def arm(self) -> None:
        """Have backward send each bucket as soon as it can."""
        if self._sent:
            raise RuntimeError(
                f"{_NAME}: the last backward pass was cut short, so the ranks are out of step"
            )
        self._ready.clear()
        engine.watchers.add(self)

    def disarm(self) -> None:
        engine.watchers.discard(self)

    def accumulated(self, tensor: Tensor) -> None:
        if tensor in self._known:
            self._ready.add(tensor)
            while (bucket := self._next_bucket()) and self._ready.issuperset(bucket):
                self._sent.append(self._send(bucket))
        # MPI moves data only while it is being called.
        while self._moving and self._moving[0].is_completed():
            self._moving.popleft()

    def finish(self) -> list[Tensor]:
        """Complete the reduction. Returns the parameters for which some rank had no gradient."""
        self.disarm()
        with in_phase("backward"):
            while bucket := self._next_bucket():
                self._sent.append(self._send(bucket))
            # A nested backward pass may have added to a gradient after its bucket had left.
            mine = [[p in self._used, p._grad is not None] for p in self.parameters]
            counts = tensor(mine, dtype=int32)
            self._start(counts, ReduceOp.SUM)
            self._wait()
            totals = dict(zip(self.parameters, values_of(counts).tolist(), strict=True))
            for bucket, grads in zip(self.buckets, self._sent, strict=True):
                if any(totals[parameter][1] for parameter in bucket):
                    self._add_latecomers(bucket, grads)
                for parameter, grad in zip(bucket, grads, strict=True):
                    parameter._grad = grad if any(totals[parameter]) else None
        self._reset()
        return [p for p, (users, _) in totals.items() if users < self._channel.size]

    def _reset(self) -> None:
        self._ready: set[Tensor] = set()
        self._used: set[Tensor] = set()
        self._sent: list[list[Tensor]] = []  # for each bucket so far, a view for each parameter
        self._moving: deque[Transfer] = deque()

    def _next_bucket(self) -> Sequence[Tensor]:
        return self.buckets[len(self._sent)] if len(self._sent) < len(self.buckets) else ()

    def _send(self, bucket: Sequence[Tensor]) -> list[Tensor]:
        """Move the gradients into one vector, whose views replace them without a second copy."""
        vector = empty(sum(parameter.numel() for parameter in bucket), dtype=bucket[0].dtype)
        views, start = [], 0
        for parameter in bucket:
            view = wrap(vector._array[start : start + parameter.numel()].reshape(parameter.shape))
            self._take_gradient(parameter, view)
            views.append(view)
            start += parameter.numel()
        self._start(vector, self._op)
        return views

    def _take_gradient(self, parameter: Tensor, target: Tensor) -> None:
        if parameter.dtype is not target.dtype:
            raise RuntimeError(f"{_NAME}: a parameter has become {describe(parameter)} since setup")
        if (grad := parameter._grad) is None:
            target.zero_()
            return
        if grad.requires_grad:
            raise NotImplementedError(f"{_NAME}: create_graph is not supported; use autograd.grad")
        kernels.copy(target._array, (grad.to_dense() if grad.is_sparse else grad)._array)
        parameter._grad = None
        self._used.add(parameter)

    def _add_latecomers(self, bucket: Sequence[Tensor], grads: Sequence[Tensor]) -> None:
        rests = self._send(bucket)
        self._wait()
        for grad, rest in zip(grads, rests, strict=True):
            grad.add_(rest)

    def _start(self, vector: Tensor, op: ReduceOp) -> None:
        transfer = Transfer(_NAME, self._channel)
        Reduction(transfer, op, vector).to_all(vector)
        self._moving.append(transfer)

    def _wait(self) -> None:
        while self._moving:
            self._moving.popleft().wait()


def _bucketed(parameters: Sequence[Tensor], limit: int) -> Iterator[list[Tensor]]:
    """Runs of one dtype. They start small and double, so that sending starts early."""
    bucket: list[Tensor] = []
    size, room = 0, min(MEBIBYTE, limit)
    for parameter in parameters:
        nbytes = parameter._array.nbytes
        if bucket and (size + nbytes > room or parameter.dtype is not bucket[0].dtype):
            yield bucket
            bucket, size, room = [], 0, min(2 * room, limit)
        bucket.append(parameter)
        size += nbytes
    if bucket:
        yield bucket
