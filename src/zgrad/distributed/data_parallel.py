"""A copy of the model on every rank, each with its own part of the batch."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from zgrad.autograd import engine
from zgrad.backends.dtypes import uint8
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tensor import Tensor, describe
from zgrad.distributed.collectives import broadcast, broadcast_each
from zgrad.distributed.gradient_buckets import DEFAULT_BUCKET_BYTES, MEBIBYTE, GradientReducer
from zgrad.distributed.reduce_ops import ReduceOp
from zgrad.distributed.transfer import Transfer
from zgrad.distributed.world import ProcessGroup, channel_of
from zgrad.nn.module import Module
from zgrad.ops.tensor.joining import cat

_NAME = "DistributedDataParallel"


class DistributedDataParallel(Module):
    """Runs a module on every rank, and has backward average its gradients over the ranks.

    Start the script with `mpiexec`, and give each rank its own part of the data. The wrapper takes
    and gives what the module does.

    Args:
        module: The model. It is kept as the attribute `module`.
        device_ids: It must be None, since the only device is the CPU.
        output_device: It must be None too.
        broadcast_buffers: Whether the group's first rank gives the others its buffers after each
            training step.
        init_sync: Whether that rank gives the others its parameters and buffers at the start.
        process_group: The ranks that train together. The default is all ranks.
        bucket_cap_mb: The most MiB of gradients that are sent together, while backward goes on.
        find_unused_parameters: Whether a parameter may get no gradient on some rank. Otherwise that
            is an error.

    Example:
        >>> import zgrad.distributed as dist
        >>> dist.init_process_group()
        >>> model = nn.parallel.DistributedDataParallel(nn.Linear(2, 1))
        >>> model(zgrad.tensor([[3.0, 4.0]])).sum().backward()
        >>> model.module.weight.grad
        tensor([[3., 4.]])
        >>> dist.destroy_process_group()
    """

    def __init__(
        self,
        module: Module,
        device_ids: None = None,
        output_device: None = None,
        *,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
    ) -> None:
        super().__init__()
        if device_ids or output_device is not None:
            raise ValueError(f"{_NAME}: on the CPU, device_ids and output_device must be None")
        if bucket_cap_mb is not None and not bucket_cap_mb >= 0:
            raise ValueError(f"{_NAME}: bucket_cap_mb must be at least 0, got {bucket_cap_mb}")
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise RuntimeError(f"{_NAME}: the module has no parameter that requires grad")
        self.module, self.process_group = module, process_group
        self.broadcast_buffers = broadcast_buffers
        self.require_backward_grad_sync = True
        self._buffers_may_differ = True

        channel = channel_of(_NAME, process_group)
        shared = [*module.parameters(), *(module.buffers() if broadcast_buffers else ())]
        Transfer(_NAME, channel).agree(f"{init_sync=}, {', '.join(map(describe, shared))}")
        if init_sync:
            # A compressed weight cannot be written, so it is as each rank has loaded it.
            broadcast_each(_NAME, channel, ((x, 0) for x in shared if not x.is_compressed))
        limit = DEFAULT_BUCKET_BYTES if bucket_cap_mb is None else int(bucket_cap_mb * MEBIBYTE)
        self._averaging = process_group, limit, find_unused_parameters
        self._averager: _Averager | None = _Averager(module, *self._averaging)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_averager": None}  # a copy makes its own, if it trains

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if engine.in_backward():  # a checkpoint is running it again
            return self.module(*args, **kwargs)
        if self.broadcast_buffers and self._buffers_may_differ:
            self._share_buffers()
        self._buffers_may_differ = grad_mode.enabled and self.require_backward_grad_sync
        if self._buffers_may_differ:
            self._current_averager().arm()
        elif grad_mode.enabled and self._averager:
            self._averager.disarm()
        return self.module(*args, **kwargs)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """The gradients of forward passes in this block stay here, until a later one's backward."""
        outer, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = outer

    def _current_averager(self) -> "_Averager":
        """A new one once a parameter has been thawed or added, on which the ranks would drift."""
        trained = (p for p in self.module.parameters() if p.requires_grad)
        if self._averager is None or not self._averager.covers(trained):
            if self._averager:
                self._averager.disarm()
            self._averager = _Averager(self.module, *self._averaging)
        return self._averager

    def _share_buffers(self) -> None:
        """Equal ones are not written, since an earlier forward pass may have saved them."""
        if not (buffers := [buffer.detach() for buffer in self.module.buffers()]):
            return
        ours = [buffer.contiguous().view(-1).view(uint8) for buffer in buffers]
        joined = cat(ours)
        broadcast(joined, channel_of(_NAME, self.process_group).ranks[0], self.process_group)
        firsts = joined.split([len(data) for data in ours])
        for buffer, mine, first in zip(buffers, ours, firsts, strict=True):
            if not mine.equal(first):
                buffer.copy_(first.clone().view(buffer.dtype).view(buffer.shape))


class _Averager(GradientReducer):
    """While armed, it finishes at the end of each backward pass that reaches a parameter."""

    def __init__(
        self, module: Module, group: ProcessGroup | None, bucket_bytes: int, allow_unused: bool
    ) -> None:
        self._names: dict[Tensor, str] = {
            p: name for name, p in module.named_parameters() if p.requires_grad
        }
        self._allow_unused = allow_unused
        super().__init__(self._names, group, ReduceOp.AVG, bucket_bytes)

    def covers(self, parameters: Iterable[Tensor]) -> bool:
        return self._known.issuperset(parameters)

    def accumulated(self, tensor: Tensor) -> None:
        if tensor in self._names:
            engine.after_backward(self._finish_pass)
        super().accumulated(tensor)

    def _finish_pass(self) -> None:
        unused = self.finish()
        self.arm()  # the same forward pass may have another backward
        if unused and not self._allow_unused:
            raise RuntimeError(
                f"{_NAME}: {self._names[unused[-1]]} got no gradient on some rank; pass"
                " find_unused_parameters=True if that is intended"
            )
