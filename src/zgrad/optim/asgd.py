"""Averaged stochastic gradient descent (Polyak and Juditsky, 1992)."""

from zgrad.backends.dtypes import float32
from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.ops.tensor.creation import full, zeros_like
from zgrad.optim.optimizer import Optimizer, Options, Parameters, count_step, move_towards


class ASGD(Optimizer):
    """SGD at the falling rate `lr / (1 + lambd * lr * step) ** alpha`, with a decay of `lambd`.

    A parameter's `state["ax"]` holds the average of its values after step `t0`.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, arguments_in(locals(), but="params"))

    def _check_options(self, group: Options) -> None:
        self._check_not_negative(group, "lr", "weight_decay")

    def _update(self, parameter: Tensor, grad: Tensor, state: Options, group: Options) -> None:
        if "ax" not in state:
            state["eta"], state["mu"] = (
                full((), float(x), dtype=float32) for x in (group["lr"], 1)
            )
            state["ax"] = zeros_like(parameter, dtype=grad.dtype)
        self._check_operands(parameter, state["ax"])
        step, rate, lr = count_step(state), state["eta"].item(), float(group["lr"])
        grad = -grad if group["maximize"] else grad
        if group["weight_decay"]:
            grad = grad + parameter * group["weight_decay"]
        parameter.mul_(1 - group["lambd"] * rate).sub_(grad * rate)
        move_towards(state["ax"], parameter.to(grad.dtype), state["mu"].item())
        state["eta"].fill_(lr / (1 + group["lambd"] * lr * step) ** group["alpha"])
        state["mu"].fill_(1 / max(1, step - group["t0"]))
