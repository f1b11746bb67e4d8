"""An optimizer whose state is divided among the ranks."""

from collections.abc import Callable
from typing import Any

from zgrad.backends.context import in_phase
from zgrad.backends.dtypes import DType
from zgrad.core.grad_mode import enable_grad
from zgrad.core.tensor import Tensor, describe
from zgrad.distributed.collectives import broadcast_each
from zgrad.distributed.messages import receive_state, sending_state
from zgrad.distributed.transfer import Transfer
from zgrad.distributed.world import ProcessGroup, private_channel
from zgrad.optim.optimizer import Optimizer, Options, Parameters

__all__ = ["ZeroRedundancyOptimizer"]

_NAME = "ZeroRedundancyOptimizer"


class ZeroRedundancyOptimizer(Optimizer):
    """Each rank runs `optimizer_class(..., **defaults)` on its share of the parameters, and then
    broadcasts them. All ranks must hold the same gradients, as after DistributedDataParallel.

    The state dict is the plain optimizer's, so it loads there and on any number of ranks.
    """

    def __init__(
        self,
        params: Parameters,
        optimizer_class: Callable[..., Optimizer],
        process_group: ProcessGroup | None = None,
        **defaults: Any,
    ) -> None:
        self.process_group = process_group
        self._channel = private_channel(_NAME, process_group, "")
        self._owners: dict[Tensor, int] = {}
        self._loads = [0] * self._channel.size  # the elements that each rank owns
        self._consolidated: Options | None = None
        self.optim = optimizer_class([{"params": []}], **defaults)
        self.optim.param_groups.clear()
        super().__init__(params, self.optim.defaults)
        self.state = self.optim.state

    def add_param_group(self, param_group: Options) -> None:
        """Add parameters, on every rank. The largest go first, each to the rank that has least."""
        super().add_param_group(param_group)
        group = self.param_groups[-1]
        Transfer(_NAME, self._channel).agree(", ".join(map(describe, group["params"])))
        for parameter in sorted(group["params"], key=lambda p: -p.numel()):
            owner = self._owners[parameter] = self._loads.index(min(self._loads))
            self._loads[owner] += parameter.numel()
        self.optim.add_param_group({**group, "params": list(filter(self._owns, group["params"]))})
        self._consolidated = None

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. Every rank must call it."""
        with enable_grad(), in_phase("forward"):
            loss = None if closure is None else closure()
        for group, own in zip(self.param_groups, self.optim.param_groups, strict=True):
            own.update(group, params=own["params"])
        self._consolidated = None
        changing = [p for p in self._parameters() if p.requires_grad or p._grad is not None]
        agreement = Transfer(f"{_NAME}.step", self._channel)
        agreement.agree(f"{len(changing)} parameters of {sum(p.numel() for p in changing)} numbers")
        self.optim.step()
        broadcast_each(agreement.op, self._channel, ((p, self._owners[p]) for p in changing))
        return loss

    def consolidate_state_dict(self, to: int = 0) -> None:
        """Gather the state on the group's rank `to`, for `state_dict`. Every rank must call it."""
        op, channel = "consolidate_state_dict", self._channel
        if to not in range(channel.size):
            raise ValueError(f"{op}: `to` must be a rank below {channel.size}, got {to!r}")
        Transfer(op, channel).agree(f"{to=}")
        state = super().state_dict()["state"]
        if channel.rank != to:
            for transfer in sending_state(op, channel, state, to):
                transfer.wait()
            return
        for peer in range(channel.size):
            state |= {} if peer == to else receive_state(op, channel, peer)
        self._consolidated = dict(sorted(state.items()))

    def _state_dtype(self, saved: Tensor, parameter: Tensor) -> DType:
        return self.optim._state_dtype(saved, parameter)

    def state_dict(self) -> Options:
        """The whole state, on the rank that `consolidate_state_dict` has gathered it on."""
        if self._consolidated is None:
            raise RuntimeError(
                f"{_NAME}: this rank has only its share of the state; first call"
                f" consolidate_state_dict(to={self._channel.rank}) on every rank"
            )
        return {**super().state_dict(), "state": dict(self._consolidated)}

    def load_state_dict(self, state_dict: Options) -> None:
        """Keep this rank's share of a whole state. Every rank needs the same one."""
        saved_groups = state_dict["param_groups"]
        numbers = (number for group in saved_groups for number in group["params"])
        # The base class refuses groups of the wrong sizes.
        own = {n for n, p in zip(numbers, self._parameters(), strict=False) if self._owns(p)}
        state = {number: value for number, value in state_dict["state"].items() if number in own}
        super().load_state_dict({"state": state, "param_groups": saved_groups})
        self.optim.state, self._consolidated = self.state, None

    def _check_options(self, group: Options) -> None:
        self.optim._check_options(group)

    def _restored(self, saved: Options, parameter: Tensor, number: int) -> Options:
        return self.optim._restored(saved, parameter, number)

    def _owns(self, parameter: Tensor) -> bool:
        return self._owners[parameter] == self._channel.rank
