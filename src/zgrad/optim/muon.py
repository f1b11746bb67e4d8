"""Muon."""

import math

from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.tensor.creation import zeros_like
from zgrad.ops.tensor.reductions import shrunk
from zgrad.optim.optimizer import Optimizer, Options, Parameters


class Muon(Optimizer):
    """For matrices: steps by the momentum, with all of its singular values brought near to 1.

    That takes `ns_steps` Newton-Schulz steps. The rate is scaled by `sqrt(max(1, rows / columns))`,
    or if `adjust_lr_fn` is "match_rms_adamw" by `0.2 * sqrt(max(rows, columns))`. Give biases and
    embeddings to another optimizer.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        super().__init__(params, arguments_in(locals(), but="params"))

    def _check_options(self, group: Options) -> None:
        self._check_not_negative(group, "lr", "weight_decay", "momentum", "eps", "ns_steps")
        if (how := group["adjust_lr_fn"]) not in (None, "original", "match_rms_adamw"):
            raise ValueError(f"Muon: adjust_lr_fn must be original or match_rms_adamw, got {how!r}")
        if len(group["ns_coefficients"]) != 3:
            raise ValueError(
                f"Muon: expected three ns_coefficients, got {group['ns_coefficients']}"
            )
        for parameter in group["params"]:
            if parameter.ndim != 2:
                raise ValueError(f"Muon: can only optimize matrices, got {describe(parameter)}")

    def _refusal(self, grad: Tensor, group: Options) -> str | None:
        return "expected a real gradient" if grad.is_complex() else super()._refusal(grad, group)

    def _update(self, parameter: Tensor, grad: Tensor, state: Options, group: Options) -> None:
        if "momentum_buffer" not in state:
            state["momentum_buffer"] = zeros_like(parameter, dtype=grad.dtype)
        self._check_operands(parameter, state["momentum_buffer"])
        velocity = state["momentum_buffer"].lerp_(grad, 1 - group["momentum"])
        direction = grad.lerp(velocity, group["momentum"]) if group["nesterov"] else velocity
        rows, columns = parameter.shape
        if group["adjust_lr_fn"] == "match_rms_adamw":
            scale = 0.2 * math.sqrt(max(rows, columns))
        else:
            scale = math.sqrt(max(1, rows / max(columns, 1)))
        change = self._orthogonalized(direction, group).to(parameter.dtype) * (group["lr"] * scale)
        parameter.mul_(1 - group["lr"] * group["weight_decay"]).sub_(change)

    def _orthogonalized(self, matrix: Tensor, group: Options) -> Tensor:
        """Maps each singular value s, over the norm, to a s + b s^3 + c s^5, repeatedly."""
        if matrix.shape[0] > matrix.shape[1]:  # the other way round has the smaller Gram matrix
            return self._orthogonalized(matrix.t(), group).t()
        (a, b, c), rounded = group["ns_coefficients"], self._rounded
        x, scale = shrunk(matrix, (0, 1))
        x = rounded(x)
        x = rounded(x / rounded(x.norm().clamp(min=group["eps"] / scale)))
        for _ in range(group["ns_steps"]):
            gram = rounded(x @ x.t())
            x = rounded((rounded((gram @ gram).mul_(c).add_(gram * b)) @ x).add_(x * a))
        return x

    def _rounded(self, x: Tensor) -> Tensor:
        """PyTorch iterates in bfloat16. Rounding where it does keeps the steps close to its own."""
        return x.bfloat16().float()
