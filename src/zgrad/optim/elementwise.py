"""What the optimizers that scale each element's step by its own history share."""

from typing import Any

from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor
from zgrad.ops.tensor.creation import zeros_like
from zgrad.optim.optimizer import Optimizer, Options, as_reals, count_step


class ElementwiseOptimizer(Optimizer):
    """Keeps a count of steps and buffers of the parameter's shape, and applies weight decay."""

    def _buffers(self, _group: Options, /) -> dict[str, float]:
        """Each buffer's name and starting value."""
        raise NotImplementedError

    def _change(self, _grad: Tensor, _step: float, _state: Options, _group: Options, /) -> Tensor:
        """Bring the buffers up to date, and return what to subtract at a rate of 1."""
        raise NotImplementedError

    def _divisor_eps(self, group: Options) -> float | None:
        return float(group["eps"])

    def _fill(self, state: Options, parameter: Tensor, dtype: DType, group: Options) -> None:
        buffers = self._buffers(group)
        for name, start in buffers.items():
            if name not in state:
                state[name] = zeros_like(parameter, dtype=dtype)
                as_reals(state[name]).fill_(start)
        self._check_operands(parameter, *(state[name] for name in buffers))

    def _update(self, parameter: Tensor, grad: Tensor, state: Options, group: Options) -> None:
        self._fill(state, parameter, grad.dtype, group)
        self._descend(parameter, grad, count_step(state), state, group)

    def _update_sparse(self, parameter: Tensor, grad: Any, state: Options, group: Options) -> None:
        """Only the elements that the gradient holds move, and only their buffers change."""
        self._fill(state, parameter, grad.dtype, group)
        grad = grad.coalesce()
        step, places = count_step(state), tuple(grad.indices())
        held = {name: state[name][places] for name in self._buffers(group)}
        self._descend(moved := parameter[places], grad.values(), step, held, group)
        parameter[places] = moved
        for name, values in held.items():
            state[name][places] = values

    def _descend(
        self, parameter: Tensor, grad: Tensor, step: float, state: Options, group: Options
    ) -> None:
        parameter, grad = as_reals(parameter), as_reals(-grad if group["maximize"] else grad)
        state = {key: as_reals(value) for key, value in state.items()}
        if (decay := group.get("weight_decay")) and group.get("decoupled_weight_decay"):
            parameter.mul_(1 - group["lr"] * decay)
        elif decay:
            grad = grad + parameter * decay
        parameter.sub_(self._change(grad, step, state, group) * group["lr"])


def average_square(average: Tensor, value: Tensor, keep: float) -> Tensor:
    """Move a running average toward `value`'s square, in place."""
    return average.mul_(keep).addcmul_(value, value, value=1 - keep)
