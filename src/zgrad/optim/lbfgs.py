"""Limited-memory BFGS (Liu and Nocedal, 1989)."""

import functools
from collections.abc import Callable
from typing import Any

from zgrad.backends.context import in_phase
from zgrad.backends.dtypes import DType
from zgrad.core.arguments import arguments_in
from zgrad.core.grad_mode import enable_grad, no_grad
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import check_choice
from zgrad.ops.promotion import widened
from zgrad.ops.tensor.creation import zeros_like
from zgrad.ops.tensor.joining import cat
from zgrad.optim.line_search import Point, strong_wolfe
from zgrad.optim.optimizer import Optimizer, Options, Parameters, as_reals

_LEAST_CURVATURE = 1e-10


class LBFGS(Optimizer):
    """A quasi-Newton method for a loss without noise. It takes one group of parameters.

    Args:
        params: The tensors to train.
        lr: The length of each iteration's step, or of its line search's first try.
        max_iter: The most iterations in one `step`.
        max_eval: About the most calls of the closure in one `step`. None means 1.25 * `max_iter`.
        tolerance_grad: A step ends once no element of the gradient is larger.
        tolerance_change: A step ends once the loss or the weights change by less.
        history_size: How many past iterations estimate the curvature.
        line_search_fn: None or "strong_wolfe".

    Example:
        >>> x = nn.Parameter(zgrad.zeros(1))
        >>> optimizer = zgrad.optim.LBFGS([x])
        >>> def closure():
        ...     optimizer.zero_grad()
        ...     loss = (x - 3).square().sum()
        ...     loss.backward()
        ...     return loss
        >>> optimizer.step(closure).item(), round(x.item(), 3)
        (9.0, 3.0)
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        super().__init__(params, arguments_in(locals(), but="params"))

    def _check_options(self, group: Options) -> None:
        self._check_not_negative(group, "lr")
        if group["line_search_fn"] is not None:
            check_choice("LBFGS", "line_search_fn", group["line_search_fn"], ("strong_wolfe",))
        if self.param_groups:
            raise ValueError("LBFGS: takes only one group of parameters")

    def _state_shape(self, _key: str, _parameter: Tensor) -> tuple[int, ...]:
        return (sum(as_reals(parameter).numel() for parameter in self._parameters()),)

    def _state_dtype(self, saved: Tensor, _parameter: Tensor) -> DType:
        return saved.dtype

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Iterate, and return the first loss. `closure` computes a loss and its gradients anew."""
        if closure is None:
            raise TypeError("LBFGS: step needs a closure that computes the loss and its gradients")
        with no_grad():
            first, grad = self._evaluate(closure)
            self._iterate(closure, float(first), grad)
        return first

    def _iterate(self, closure: Callable[[], Any], loss: float, grad: Tensor) -> None:
        (group,), state = self.param_groups, self.state[self._parameters()[0]]
        budget, least = state["func_evals"] - 1 + group["max_eval"], group["tolerance_change"]
        for remaining in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                return
            state["n_iter"] = state.get("n_iter", 0) + 1
            direction, step = _direction(grad, state, group["history_size"]), float(group["lr"])
            if state["n_iter"] == 1:
                step *= min(1.0, 1 / float(grad.abs().sum()))
            state.update(d=direction, t=step, prev_flat_grad=grad)
            start = Point(0, loss, float(grad.dot(direction)), grad)
            if start.slope > -least:
                return
            origin = [parameter.detach().clone() for parameter in self._parameters()]
            probe = functools.partial(self._probe, closure, origin, direction)
            if group["line_search_fn"]:
                tries = budget - state["func_evals"]
                reached = strong_wolfe(probe, start, step, _largest(direction), tries)
                self._move(origin, direction, reached.step)
            elif remaining:
                reached = probe(step)
            else:  # the next call of `step` evaluates the loss there
                self._move(origin, direction, step)
                return
            state["t"], loss, _, grad = reached
            is_still = _largest(direction) * reached.step <= least or abs(loss - start.loss) < least
            if is_still or state["func_evals"] >= budget:
                return

    def _evaluate(self, closure: Callable[[], Any]) -> tuple[Any, Tensor]:
        """The loss, and all the gradients in one vector."""
        with enable_grad(), in_phase("forward"):
            loss = closure()
        state = self.state[self._parameters()[0]]
        state["func_evals"] = state.get("func_evals", 0) + 1
        grads = (zeros_like(p) if p.grad is None else p.grad.to_dense() for p in self._parameters())
        return loss, cat([widened(as_reals(grad)).reshape(-1) for grad in grads])

    def _move(self, origin: list[Tensor], direction: Tensor, step: float) -> None:
        parts = (direction * step).split([as_reals(x).numel() for x in origin])
        for parameter, start, part in zip(self._parameters(), origin, parts, strict=True):
            as_reals(parameter).copy_(as_reals(start) + part.view_as(as_reals(start)))

    def _probe(
        self, closure: Callable[[], Any], origin: list[Tensor], direction: Tensor, step: float
    ) -> Point:
        self._move(origin, direction, step)
        loss, grad = self._evaluate(closure)
        return Point(step, float(loss), float(grad.dot(direction)), grad)


def _largest(vector: Tensor) -> float:
    return float(vector.abs().max())


def _direction(grad: Tensor, state: Options, history_size: int) -> Tensor:
    """Remember the last iteration, and apply the inverse Hessian's estimate by two loops."""
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1.0)
        return -grad
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := float(change.dot(move))) > _LEAST_CURVATURE:
        for key, latest in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[key] = [*state[key], latest][-history_size:]
        state["H_diag"] = curvature / float(change.dot(change))
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True))
    direction, shares = -grad, []
    for change, move, scale in reversed(history):
        shares.append(float(move.dot(direction)) * scale)
        direction -= change * shares[-1]
    direction *= state["H_diag"]
    for change, move, scale in history:
        direction += move * (shares.pop() - float(change.dot(direction)) * scale)
    return direction
