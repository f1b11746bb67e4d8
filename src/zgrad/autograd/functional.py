"""Derivatives of a function, given as a function of tensors.

`func` takes `inputs`, a tensor or a tuple of them, and returns a tensor or a tuple of them. Results
nest as those do, outputs first. They can be differentiated again only with `create_graph`. A
derivative that is zero because nothing connects the two is an error under `strict`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from zgrad.autograd import engine
from zgrad.core.grad_mode import enable_grad
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.tensor.creation import ones_like, zeros_like
from zgrad.ops.tensor.joining import stack

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Function = Callable[..., Any]
Tensors = Tensor | tuple[Tensor, ...]


def vjp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and `v` times its Jacobian: from the outputs' shapes to the inputs'."""
    with enable_grad():
        call = _Call("vjp", func, inputs, create_graph, strict)
        product = call.pull_back(call.ys, call.xs, call.vectors(v, call.ys))
    return call.as_outputs(call.ys), call.as_inputs(product)


def jvp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """`func(*inputs)`, and its Jacobian times `v`: from the inputs' shapes to the outputs'.

    It takes two backward passes, so `func` must be differentiable twice.
    """
    with enable_grad():
        call = _Call("jvp", func, inputs, create_graph, strict)
        product = call.push_forward(call.ys, call.vectors(v, call.xs))
    return call.as_outputs(call.ys), call.as_outputs(product)


def jacobian(
    func: Function, inputs: Tensors, create_graph: bool = False, strict: bool = False
) -> Any:
    """For each output and each input, the derivatives as (*output's shape, *input's shape).

    It takes a backward pass for each element of the outputs.
    """
    with enable_grad():
        call = _Call("jacobian", func, inputs, create_graph, strict)
        blocks = tuple(call.as_inputs(call.derivatives(y)) for y in call.ys)
    return blocks if call.many_outputs else blocks[0]


def hessian(
    func: Function, inputs: Tensors, create_graph: bool = False, strict: bool = False
) -> Any:
    """For each two inputs of a scalar function, the second derivatives in their joined shapes."""
    with enable_grad():
        call = _Call("hessian", func, inputs, create_graph, strict)
        blocks = tuple(call.as_inputs(call.derivatives(grad)) for grad in call.gradient())
    return blocks if call.many_inputs else blocks[0]


def vhp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """A scalar `func(*inputs)`, and `v` times its Hessian, both shaped as the inputs."""
    with enable_grad():
        call = _Call("vhp", func, inputs, create_graph, strict)
        product = call.pull_back(call.gradient(), call.xs, call.vectors(v, call.xs))
    return call.as_outputs(call.ys), call.as_inputs(product)


def hvp(
    func: Function,
    inputs: Tensors,
    v: Tensors | None = None,
    create_graph: bool = False,
    strict: bool = False,
) -> tuple[Any, Any]:
    """A scalar `func(*inputs)`, and its Hessian times `v`, both shaped as the inputs.

    Where the Hessian is symmetric, as a smooth function's is, `vhp` gives the same for less work.
    """
    with enable_grad():
        call = _Call("hvp", func, inputs, create_graph, strict)
        product = call.push_forward(call.gradient(), call.vectors(v, call.xs))
    return call.as_outputs(call.ys), call.as_inputs(product)


class _Call:
    """One evaluation of a function, `ys = func(*xs)`, recorded so that it can be differentiated."""

    def __init__(
        self, op: str, func: Function, inputs: Tensors, create_graph: bool, strict: bool
    ) -> None:
        self.op, self.create_graph, self.strict = op, create_graph, strict
        # Each gets a node of its own, so that a tensor passed twice has two partial derivatives.
        self.xs = [
            x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
            for x in self._listed(inputs, "the inputs")
        ]
        outputs = func(*self.xs)
        self.ys = self._listed(outputs, "the function's result")
        self.many_inputs, self.many_outputs = isinstance(inputs, tuple), isinstance(outputs, tuple)

    def _listed(self, value: Any, role: str) -> list[Tensor]:
        items = list(value) if isinstance(value, tuple) else [value]
        if not all(isinstance(item, Tensor) for item in items):
            kinds = ", ".join(type(item).__name__ for item in items)
            raise TypeError(f"{self.op}: {role} must be a tensor or a tuple of them, got {kinds}")
        return items

    def vectors(self, v: Tensors | None, models: Sequence[Tensor]) -> list[Tensor]:
        """`v`, which must have the models' shapes, and may be left out for a single number."""
        if v is None and len(models) == models[0].numel() == 1:
            return [ones_like(models[0])]
        given = [] if v is None else self._listed(v, "v")
        expected, got = ([list(x.shape) for x in tensors] for tensors in (models, given))
        if expected != got:
            raise RuntimeError(f"{self.op}: expected a v of shapes {expected}, got {got or None}")
        return given

    def pull_back(
        self,
        ys: Sequence[Tensor],
        xs: Sequence[Tensor],
        vs: Sequence[Tensor],
        differentiable: bool = False,
    ) -> list[Tensor]:
        """`vs` times the Jacobian of `ys` with respect to `xs`."""
        live = [i for i, y in enumerate(ys) if y.requires_grad]
        outputs, seeds = [ys[i] for i in live], [vs[i] for i in live]
        create_graph = differentiable or self.create_graph
        grads = engine.grad(outputs, xs, seeds, True, create_graph, allow_unused=True)
        if self.strict and (len(live) < len(ys) or any(grad is None for grad in grads)):
            raise RuntimeError(
                f"{self.op}: an output, or a derivative of one, does not depend on an input;"
                " strict=False gives zeros for it"
            )
        return [zeros_like(x) if grad is None else grad for x, grad in zip(xs, grads, strict=True)]

    def push_forward(self, ys: Sequence[Tensor], vs: Sequence[Tensor]) -> list[Tensor]:
        """The Jacobian times `vs`: pulling back is linear, and this is its transpose."""
        probes = [zeros_like(y, requires_grad=True) for y in ys]
        return self.pull_back(self.pull_back(ys, self.xs, probes, True), probes, vs)

    def gradient(self) -> list[Tensor]:
        if self.many_outputs or self.ys[0].numel() != 1:
            got = "a tuple" if self.many_outputs else describe(self.ys[0])
            raise RuntimeError(f"{self.op}: the function must return one number, got {got}")
        return self.pull_back(self.ys, self.xs, [ones_like(self.ys[0])], True)

    def derivatives(self, y: Tensor) -> list[Tensor]:
        """The whole Jacobian of `y`, for each input."""
        if not y.numel():
            return [x.new_zeros((*y.shape, *x.shape)) for x in self.xs]
        one = y.new_ones(())
        rows = [self.pull_back([element], self.xs, [one]) for element in y.reshape(-1)]
        blocks = map(stack, zip(*rows, strict=True))
        return [block.reshape((*y.shape, *block.shape[1:])) for block in blocks]

    def as_inputs(self, tensors: Sequence[Tensor]) -> Any:
        return self._nested(tensors, self.many_inputs)

    def as_outputs(self, tensors: Sequence[Tensor]) -> Any:
        return self._nested(tensors, self.many_outputs)

    def _nested(self, tensors: Sequence[Tensor], many: bool) -> Any:
        results = tuple(x if self.create_graph else x.detach() for x in tensors)
        return results if many else results[0]
