"""What the optimizers that scale each element's step by its own history share."""

from zgrad.autograd.ops.creation import full_like
from zgrad.autograd.tensor import Tensor
from zgrad.optim.optimizer import Optimizer, Options, count_step


class ElementwiseOptimizer(Optimizer):
    """Keeps a count of steps and buffers of the parameter's shape, and applies weight decay."""

    def _buffers(self, _group: Options, /) -> dict[str, float]:
        """Each buffer's name and starting value."""
        raise NotImplementedError

    def _change(self, _grad: Tensor, _step: float, _state: Options, _group: Options, /) -> Tensor:
        """Bring the buffers up to date, and return what to subtract at a rate of 1."""
        raise NotImplementedError

    def _state_of(self, parameter: Tensor, group: Options) -> Options:
        state, buffers = self.state[parameter], self._buffers(group)
        for name, start in buffers.items():
            if name not in state:
                state[name] = full_like(parameter, start)
        self._check_operands(parameter, *(state[name] for name in buffers))
        return state

    def _update(self, parameter: Tensor, grad: Tensor, group: Options) -> None:
        self._check_operands(parameter, grad)
        state = self._state_of(parameter, group)
        grad = -grad if group["maximize"] else grad
        if (decay := group["weight_decay"]) and group.get("decoupled_weight_decay"):
            parameter.mul_(1 - group["lr"] * decay)
        elif decay:
            grad = grad + parameter * decay
        parameter.sub_(self._change(grad, count_step(state), state, group) * group["lr"])


def average_square(average: Tensor, value: Tensor, keep: float) -> Tensor:
    """Move a running average toward `value`'s square, in place."""
    return average.mul_(keep).addcmul_(value, value, value=1 - keep)
