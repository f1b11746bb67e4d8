"""Stochastic gradient descent."""

from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.optim.optimizer import Optimizer, Options, Parameters


class SGD(Optimizer):
    """Subtracts `lr * gradient` from each parameter, optionally with momentum.

    With momentum, it steps by a velocity, which starts as the first gradient and then becomes
    `momentum * velocity + (1 - dampening) * gradient`.

    Args:
        params: The tensors to train, or groups of them. A group is a dict with its tensors under
            "params", and any options that are to differ.
        lr: The learning rate.
        momentum: The share of the velocity that is kept at each step.
        dampening: The share of each later gradient that is left out of the velocity.
        weight_decay: An L2 penalty, which adds `weight_decay * parameter` to the gradient.
        nesterov: Whether to step by `gradient + momentum * velocity`. It needs momentum, and no
            dampening.
        foreach: Only chooses how PyTorch computes a step. Here it changes nothing.
        maximize: Whether to climb the gradient, and not descend it.
        fused: Like `foreach`, it changes nothing.

    Example:
        >>> weight = nn.Parameter(zgrad.tensor(8.0))
        >>> optimizer = zgrad.optim.SGD([weight], lr=0.25)
        >>> for _ in range(3):
        ...     optimizer.zero_grad()
        ...     weight.square().backward()
        ...     optimizer.step()
        >>> weight.item()
        1.0
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        fused: bool | None = None,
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
