"""Resilient backpropagation (Riedmiller and Braun, 1993)."""

from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.optim.elementwise import ElementwiseOptimizer
from zgrad.optim.optimizer import Options, Parameters, as_reals


class Rprop(ElementwiseOptimizer):
    """Steps each element by a size of its own, which starts at `lr`, against its gradient's sign.

    The size is multiplied by `etas[1]` while that sign holds, and by `etas[0]` when it turns. It
    stays between the two `step_sizes`.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, arguments_in(locals(), but="params"))

    def _check_options(self, group: Options) -> None:
        self._check_not_negative(group, "lr")
        if not 0 < group["etas"][0] < 1 < group["etas"][1]:
            raise ValueError(f"Rprop: expected 0 < etas[0] < 1 < etas[1], got {group['etas']}")

    def _divisor_eps(self, _group: Options) -> None:
        return None

    def _buffers(self, group: Options) -> dict[str, float]:
        return {"prev": 0, "step_size": float(group["lr"])}

    def _descend(
        self, parameter: Tensor, grad: Tensor, _step: float, state: Options, group: Options
    ) -> None:
        grad = as_reals(-grad if group["maximize"] else grad)
        previous, size = as_reals(state["prev"]), as_reals(state["step_size"])
        agreement, (shrink, grow) = grad.sign() * previous.sign(), group["etas"]
        turned = agreement < 0
        size.copy_((size * shrink).where(turned, (size * grow).where(agreement > 0, size)))
        previous.copy_(grad.masked_fill(turned, 0))  # an element rests for a step when it turns
        as_reals(parameter).sub_(previous.sign() * size.clamp_(*group["step_sizes"]))
