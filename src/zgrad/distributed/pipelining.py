"""A model cut into stages, one a rank, through which a batch flows in micro-batches."""

import gc
import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from zgrad.autograd.engine import backward
from zgrad.core.grad_mode import grad_mode, set_grad_enabled
from zgrad.core.interop import values_of
from zgrad.core.tensor import Tensor, check_device, describe
from zgrad.distributed.messages import Receiving, receive_state, sending, sending_state
from zgrad.distributed.transfer import Transfer
from zgrad.distributed.world import ProcessGroup, channel_of, private_channel
from zgrad.nn import Embedding
from zgrad.nn.module import Module
from zgrad.ops.checks import Device
from zgrad.ops.shapes import whole_number
from zgrad.ops.tensor.creation import empty
from zgrad.ops.tensor.joining import cat

__all__ = ["PipelineStage", "Schedule1F1B", "ScheduleGPipe"]

_NAME = "pipeline"


class PipelineStage:
    """This rank's part of a model. The group's rank i runs stage i.

    `submodule` returns a tensor or a tuple of them, which are the next stage's arguments. Their
    shapes may change from one micro-batch to the next.
    """

    def __init__(
        self,
        submodule: Module,
        stage_index: int,
        num_stages: int,
        device: Device = None,
        *,
        group: ProcessGroup | None = None,
    ) -> None:
        op = "PipelineStage"
        check_device(device)
        ranks = channel_of(op, group)
        if (stage_index, num_stages) != (ranks.rank, ranks.size):
            raise ValueError(
                f"{op}: rank {ranks.rank} of {ranks.size} must run that stage of that many, got"
                f" stage {stage_index} of {num_stages}"
            )
        self.submod, self.stage_index, self.num_stages = submodule, stage_index, num_stages
        self.is_first, self.is_last = stage_index == 0, stage_index == num_stages - 1
        self._channel = private_channel(op, group, "")
        self._sending: list[Transfer] = []
        self._ties = self._find_ties()

    def _find_ties(self) -> list[dict[int, str]]:
        """For each weight that stages share, its name in each.

        A rank sees only its own copy. Equal values alone may come from equal seeds, so a module
        outside the stage must hold it too, or it must be both an embedding and something else.
        """
        modules, own = {id(module): module for module in self.submod.modules()}, {}
        outside = {
            id(value)
            for other in gc.get_objects()
            if issubclass(type(other), Module) and id(other) not in modules
            for value in vars(other).values()
        }
        embeddings = {id(x.weight) for x in modules.values() if isinstance(x, Embedding)}
        for name, x in self.submod.named_parameters():
            if x.requires_grad and x.numel() and (x != x.flatten()[0]).any():
                own[name] = _digest(x), id(x) in outside, id(x) in embeddings
        alike = defaultdict(list)
        for stage, described in enumerate(self._gathered(own)):
            for name, (digest, *signs) in described.items():
                alike[digest].append((stage, name, *signs))
        found = (zip(*copies, strict=True) for copies in alike.values())
        return [
            dict(zip(stages, names, strict=True))
            for stages, names, is_outside, is_embedding in found
            if len(set(stages)) == len(stages) > 1
            and (all(is_outside) or len(set(is_embedding)) > 1)
        ]

    def _check_ties(self) -> None:
        for tie in self._ties:
            name = tie.get(self.stage_index)
            digests = self._gathered(name and _digest(self.submod.get_parameter(name)))
            if len(set(filter(None, digests))) > 1:
                copies = " and ".join(f"{name} of stage {stage}" for stage, name in tie.items())
                raise RuntimeError(
                    f"{_NAME}: {copies} are one weight, but have drifted apart; all_reduce its"
                    " gradient among those stages before each step of the optimizer"
                )

    def _gathered(self, state: Any) -> list[Any]:
        """Each stage's `state`."""
        channel, own, stages = self._channel, self.stage_index, range(self.num_stages)
        for peer in set(stages) - {own}:
            self._sending += sending_state(_NAME, channel, [state], peer)
        states = [state if x == own else receive_state(_NAME, channel, x)[0] for x in stages]
        self._flush()
        return states

    def _send(self, tensors: Sequence[Tensor | None], offset: int) -> None:
        """To the stage at `offset` from this one. It is complete after `_flush`."""
        channel, peer = self._channel, self.stage_index + offset
        specs = [None if x is None else (x.shape, x.dtype, x.requires_grad) for x in tensors]
        self._sending += sending_state(_NAME, channel, specs, peer)
        self._sending += [sending(_NAME, channel, x, peer) for x in tensors if x is not None]

    def _receive(self, offset: int) -> list[Any]:
        peer = self.stage_index + offset

        def filled(shape: Sequence[int], dtype: Any, requires_grad: bool) -> Tensor:
            tensor = empty(shape, dtype=dtype)
            Receiving(_NAME, self._channel, tensor, peer).wait()
            return tensor.requires_grad_(requires_grad)

        return [spec and filled(*spec) for spec in receive_state(_NAME, self._channel, peer)]

    def _flush(self) -> None:
        """Call before computing, during which MPI moves nothing, but after receiving: the
        neighbour may itself be sending."""
        while self._sending:
            self._sending.pop().wait()


class _MicroBatch(NamedTuple):
    args: Sequence[Any]
    kwargs: dict[str, Any]
    target: Tensor | None
    weight: float


class _Schedule:
    """Runs a stage on `n_microbatches` parts of each batch.

    `loss_fn(output, target)` is a micro-batch's mean loss, and the gradients are those of the whole
    batch's mean: each counts by its share of the rows. Without `scale_grads` they are those of the
    losses' sum. With no `loss_fn`, which every stage must be given or none, there is no backward.
    """

    def __init__(
        self,
        stage: PipelineStage,
        n_microbatches: int,
        loss_fn: Callable[[Any, Tensor], Tensor] | None = None,
        *,
        scale_grads: bool = True,
    ) -> None:
        if whole_number(_NAME, "n_microbatches", n_microbatches) < 1:
            raise ValueError(f"{_NAME}: n_microbatches must be at least 1, got {n_microbatches}")
        if loss_fn is None and not scale_grads:
            raise ValueError(f"{_NAME}: scale_grads does not apply to a schedule with no loss_fn")
        self._stage, self._count, self._loss_fn = stage, n_microbatches, loss_fn
        self._scale_grads = scale_grads

    def step(
        self,
        *args: Any,
        target: Tensor | None = None,
        losses: list[Tensor] | None = None,
        return_outputs: bool = True,
        **kwargs: Any,
    ) -> Any:
        """Add a batch's gradients to the stage's parameters. Every stage must call it.

        The first stage takes `args`, and any stage `kwargs`; tensors are divided along dimension 0.
        The last takes `target`, fills `losses` with each micro-batch's, and returns the whole
        output, detached. The others return None.
        """
        stage, trains = self._stage, self._loss_fn is not None and grad_mode.enabled
        if losses is not None and self._loss_fn is None:
            raise ValueError(f"{_NAME}: got a list for losses, but the schedule has no loss_fn")
        batches = self._micro_batches(args, kwargs, target, trains)
        Transfer(_NAME, stage._channel).agree(f"{type(self).__name__}, {self._count}, {trains=}")
        if trains:
            stage._check_ties()
        outputs, found = [], []
        unfinished: deque[tuple[Sequence[Tensor], Sequence[Tensor]]] = deque()
        for batch in batches:
            with set_grad_enabled(trains):
                inputs, output = self._forward(batch)
                ends = _as_tuple(output)
                if stage.is_last and return_outputs:
                    outputs.append([end.detach() for end in ends])
                if stage.is_last and self._loss_fn and batch.target is not None:
                    loss = self._loss_fn(output, batch.target)
                    found.append(loss.detach())
                    ends = (loss * batch.weight,)
            if trains:
                unfinished.append((inputs, ends))
            if len(unfinished) > self._lead():
                self._backward(*unfinished.popleft())
        while unfinished:
            self._backward(*unfinished.popleft())
        stage._flush()
        if losses is not None:
            losses[:] = found
        if not outputs:
            return None
        joined = tuple(cat(parts) for parts in zip(*outputs, strict=True))
        return joined[0] if isinstance(output, Tensor) else joined

    def eval(self, *args: Any, **kwargs: Any) -> Any:
        """`step`, with no backward."""
        with set_grad_enabled(False):
            return self.step(*args, **kwargs)

    def _lead(self) -> int:
        """How many micro-batches forward runs ahead of backward."""
        raise NotImplementedError

    def _micro_batches(
        self, args: Sequence[Any], kwargs: dict[str, Any], target: Tensor | None, trains: bool
    ) -> list[_MicroBatch]:
        if args and not self._stage.is_first:
            raise ValueError(f"{_NAME}: only the first stage takes positional arguments")
        if target is None and trains and self._stage.is_last:
            raise ValueError(f"{_NAME}: the last stage needs a target for its loss")
        if target is not None and self._loss_fn is None:
            raise ValueError(f"{_NAME}: got a target, but the schedule has no loss_fn")
        split_args, targets = [self._split(x) for x in args], self._split(target)
        split_kwargs = {name: self._split(x) for name, x in kwargs.items()}
        return [
            _MicroBatch(
                [parts[i] for parts in split_args],
                {name: parts[i] for name, parts in split_kwargs.items()},
                targets[i],
                len(targets[i]) / len(target) if target is not None and self._scale_grads else 1,
            )
            for i in range(self._count)
        ]

    def _split(self, value: Any) -> Sequence[Any]:
        if not isinstance(value, Tensor):
            return [value] * self._count
        if not value.ndim or len(value) < self._count:
            raise ValueError(
                f"{_NAME}: cannot divide {describe(value)} into {self._count} micro-batches"
            )
        return value.tensor_split(self._count)

    def _forward(self, batch: _MicroBatch) -> tuple[Sequence[Tensor], Any]:
        """The leaves that came from the stage before, and this one's output."""
        stage = self._stage
        inputs = [] if stage.is_first else stage._receive(-1)
        stage._flush()
        # Copies, which the stage may change in place as it could in the uncut model.
        arguments = batch.args if stage.is_first else [input.clone() for input in inputs]
        output = stage.submod(*arguments, **batch.kwargs)
        if not stage.is_last:
            stage._send(_as_tuple(output), +1)
        return inputs, output

    def _backward(self, inputs: Sequence[Tensor], ends: Sequence[Tensor]) -> None:
        stage = self._stage
        if stage.is_last:
            stage._flush()
            backward(ends)
        else:
            grads = stage._receive(+1)
            stage._flush()
            reached = [i for i, grad in enumerate(grads) if grad is not None]
            backward([ends[i] for i in reached], [grads[i] for i in reached])
        if not stage.is_first:
            stage._send([input.grad for input in inputs], -1)


class ScheduleGPipe(_Schedule):
    """Every micro-batch's forward, and then every one's backward."""

    def _lead(self) -> int:
        return self._count


class Schedule1F1B(_Schedule):
    """Forward and backward take turns, so a stage keeps the activations of at most as many
    micro-batches as there are stages from it to the end."""

    def _lead(self) -> int:
        return self._stage.num_stages - 1 - self._stage.stage_index


def _digest(tensor: Tensor) -> str:
    return hashlib.sha256(values_of(tensor.detach().float().contiguous()).data).hexdigest()


def _as_tuple(output: Any) -> Sequence[Tensor]:
    tensors = output if isinstance(output, tuple | list) else (output,)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{_NAME}: a stage must return tensors, got {type(tensor).__name__}")
    return tensors
