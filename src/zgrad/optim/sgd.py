"""Stochastic gradient descent."""

from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.optim.optimizer import Optimizer, Options, Parameters


class SGD(Optimizer):
    """`parameter -= lr * gradient`, optionally with momentum and an L2 penalty."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, arguments_in(locals(), but="params"))

    def _check_options(self, group: Options) -> None:
        self._check_not_negative(group, "lr", "momentum", "weight_decay")
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("SGD: nesterov needs momentum, and no dampening")

    def _refusal(self, _grad: Tensor, _group: Options) -> None:
        return None

    def _update_sparse(
        self, parameter: Tensor, grad: Tensor, state: Options, group: Options
    ) -> None:
        if group["momentum"] or group["weight_decay"]:  # these move every element
            self._update_dense(parameter, grad.to_dense(), state, group)
        else:
            parameter.add_(grad, alpha=group["lr"] if group["maximize"] else -group["lr"])

    def _update(self, parameter: Tensor, grad: Tensor, state: Options, group: Options) -> None:
        grad = -grad if group["maximize"] else grad
        if group["weight_decay"]:
            grad = grad + parameter * group["weight_decay"]
        if momentum := group["momentum"]:
            velocity = state.get("momentum_buffer")
            if velocity is None:
                velocity = state["momentum_buffer"] = grad.clone()
            else:
                velocity.mul_(momentum).add_(grad * (1 - group["dampening"]))
            grad = grad + velocity * momentum if group["nesterov"] else velocity
        parameter.sub_(grad * group["lr"])
