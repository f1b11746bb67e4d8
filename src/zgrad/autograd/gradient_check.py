"""Checks gradients against finite differences."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from zgrad.autograd import engine
from zgrad.backends.dtypes import float64
from zgrad.backends.nnpa import offload
from zgrad.backends.storage import Array, Shape
from zgrad.core.generator import default_generator, private_default
from zgrad.core.grad_mode import enable_grad
from zgrad.core.interop import from_numpy, values_of
from zgrad.core.tensor import Tensor
from zgrad.ops.tensor.elementwise.complex_numbers import view_as_complex

Evaluate = Callable[[], Sequence[Tensor]]


class GradcheckError(RuntimeError):
    """Raised when a gradient disagrees with finite differences.

    Its message names the input and the element, and gives both values.

    Example:
        >>> x = zgrad.tensor([1.0], dtype=zgrad.float64, requires_grad=True)
        >>> try:
        ...     zgrad.autograd.gradcheck(lambda x: x * x.detach(), x)
        ... except zgrad.autograd.GradcheckError as error:
        ...     print(str(error).split(", is ")[1])
        1 by backward but 2 by finite differences (1 of 1 disagree)
    """


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Compare a function's gradients with central finite differences.

    Each input that requires grad is checked and, if `func` is a module, so is each parameter. Every
    evaluation draws the same random numbers, so dropout can be checked. A complex number is checked
    as its two parts.

    Args:
        func: A function or a module that returns a tensor, or several.
        inputs: A tensor, or a tuple of arguments. Use float64 or complex128, since rounding can
            fail a coarser dtype.
        eps: The step to each side.
        atol: The absolute part of the error that a derivative may have.
        rtol: The part that is relative to the finite difference.
        raise_exception: Whether a failure raises. Otherwise it returns False.
        fast_mode: Whether to compare only products with random vectors, and not the whole Jacobian,
            which takes two calls for each input element.

    Returns:
        Whether all the gradients agree.

    Raises:
        GradcheckError: If one does not. The message names the element and gives both values.

    Example:
        >>> x = zgrad.tensor([1.0, 2.0], dtype=zgrad.float64, requires_grad=True)
        >>> zgrad.autograd.gradcheck(lambda x: x.sin() * x, x)
        True
        >>> zgrad.autograd.gradcheck(lambda x: x * x.detach(), x, raise_exception=False)
        False
    """
    evaluate, variables = _prepare("gradcheck", func, inputs)
    checker = _Checker(evaluate, variables, lambda i: f"output {i}", eps, atol, rtol)
    return checker.verdict("gradcheck", fast_mode, raise_exception)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Do `gradcheck` on `func`'s gradients, for the given `grad_outputs` or random ones."""
    evaluate, variables = _prepare("gradgradcheck", func, inputs)
    names, tensors = list(variables), list(variables.values())
    if grad_outputs is None:
        random = np.random.default_rng(0)
        grad_outputs = [_like(y, random.standard_normal(_shape(y))) for y in evaluate()]
    given = [grad_outputs] if isinstance(grad_outputs, Tensor) else grad_outputs
    cotangents = [x.detach().clone().requires_grad_() for x in given]

    def gradients() -> Sequence[Tensor]:
        return _vjp(evaluate(), tensors, cotangents, create_graph=True)

    variables |= {f"grad_output {i}": x for i, x in enumerate(cotangents)}
    checker = _Checker(
        gradients, variables, lambda i: f"the gradient of {names[i]}", eps, atol, rtol
    )
    return checker.verdict("gradgradcheck", fast_mode, raise_exception)


def _prepare(op: str, func: Any, inputs: Any) -> tuple[Evaluate, dict[str, Tensor]]:
    args = list(inputs) if isinstance(inputs, tuple | list) else [inputs]
    variables = {}
    for i, arg in enumerate(args):
        if isinstance(arg, Tensor) and arg.requires_grad:
            if arg.is_sparse:
                raise TypeError(
                    f"{op}: input {i} is sparse; pass its values, and assemble it inside"
                )
            # A private copy: the user's may be a view, or be passed twice.
            args[i] = variables[f"input {i}"] = arg.detach().clone().requires_grad_()
    for name, parameter in func.named_parameters() if hasattr(func, "named_parameters") else ():
        if parameter.requires_grad:
            variables[f"parameter {name!r}"] = parameter
    if not variables:
        raise ValueError(f"{op}: at least one input or parameter must require grad")
    if coarse := [name for name, x in variables.items() if x.dtype.to_real() is not float64]:
        warnings.warn(f"{op}: {coarse[0]} is not float64, so rounding may fail it", stacklevel=3)

    seed = next(default_generator._child_seeds())

    def evaluate() -> Sequence[Tensor]:
        with enable_grad(), offload("off"), private_default(seed):
            result = func(*args)
        outputs = result if isinstance(result, tuple | list) else [result]
        floats = [y.to_dense() for y in outputs if isinstance(y, Tensor) and y.dtype._has_gradients]
        if not floats:
            raise ValueError(f"{op}: the function must return a floating-point tensor")
        return floats

    return evaluate, variables


def _shape(tensor: Tensor) -> Shape:
    """The shape of its real numbers. PyTorch's complex gradient is just the gradient of those."""
    return (*tensor.shape, 2) if tensor.is_complex() else tensor.shape


def _like(tensor: Tensor, values: Any) -> Tensor:
    reals = from_numpy(np.array(values, np.float64, order="C"))
    return (view_as_complex(reals).detach() if tensor.is_complex() else reals).to(tensor.dtype)


def _doubles(tensor: Tensor) -> Array:
    values = values_of(tensor)
    reals = np.stack([values.real, values.imag], -1) if tensor.is_complex() else values
    return reals.astype(np.float64)


def _vjp(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    cotangents: Sequence[Tensor],
    create_graph: bool = False,
) -> Sequence[Tensor]:
    pairs = [(y, v) for y, v in zip(outputs, cotangents, strict=True) if y.requires_grad]
    ys, vs = [y for y, _ in pairs], [v for _, v in pairs]
    with offload("off"):
        grads = engine.grad(ys, inputs, vs, True, create_graph, materialize_grads=True)
        return [grad.to_dense() for grad in grads]


def _one_hots(tensor: Tensor) -> Iterator[Array]:
    shape = _shape(tensor)
    for position in range(prod(shape)):
        yield (np.arange(prod(shape)) == position).reshape(shape).astype(np.float64)


class _Checker:
    def __init__(
        self,
        evaluate: Evaluate,
        variables: dict[str, Tensor],
        output_name: Callable[[int], str],
        eps: float,
        atol: float,
        rtol: float,
    ) -> None:
        self.evaluate, self.variables, self.output_name = evaluate, variables, output_name
        self.eps, self.atol, self.rtol = eps, atol, rtol
        self.random = np.random.default_rng(1)

    def verdict(self, op: str, fast_mode: bool, raise_exception: bool) -> bool:
        for name, x in self.variables.items():
            # The Jacobian's rows alone would pass a rule that mishandles its incoming gradient.
            fault = self.projection_fault(name, x)
            if fault or not fast_mode:
                fault = self.jacobian_fault(name, x) or fault
            if fault and raise_exception:
                raise GradcheckError(f"{op}: {fault}")
            if fault:
                return False
        return True

    def slopes(self, x: Tensor, direction: Array) -> list[Array]:
        """How each output moves as `x` moves along `direction`."""
        original, values = x.data, _doubles(x)
        sides = []
        try:
            for step in (self.eps, -self.eps):
                x.data = _like(x, values + step * direction)
                sides.append([_doubles(y) for y in self.evaluate()])
        finally:
            x.data = original
        with np.errstate(invalid="ignore"):
            return [
                np.where(a == b, 0, a - b) / (2 * self.eps) for a, b in zip(*sides, strict=True)
            ]

    def disagree(self, analytical: Any, numerical: Any) -> Any:
        return ~np.isclose(analytical, numerical, self.rtol, self.atol)

    def jacobian_fault(self, name: str, x: Tensor) -> str | None:
        columns = [self.slopes(x, direction) for direction in _one_hots(x)]
        for index, y in enumerate(self.evaluate()):
            rows = [_doubles(_vjp([y], [x], [_like(y, row)])[0]) for row in _one_hots(y)]
            analytical = np.reshape(rows, (len(rows), len(columns)))
            numerical = np.reshape([c[index] for c in columns], (len(columns), len(rows))).T
            wrong = np.argwhere(self.disagree(analytical, numerical))
            if len(wrong):
                row, column = wrong[0]
                return (
                    f"the derivative of {self.output_name(index)}, element {_position(row, y)},"
                    f" with respect to {name}, element {_position(column, x)}, is"
                    f" {analytical[row, column]:.8g} by backward but {numerical[row, column]:.8g}"
                    f" by finite differences ({len(wrong)} of {analytical.size} disagree)"
                )
        return None

    def projection_fault(self, name: str, x: Tensor) -> str | None:
        outputs = self.evaluate()
        weights = [_like(y, self.random.standard_normal(_shape(y))) for y in outputs]
        gradient = _doubles(_vjp(outputs, [x], weights)[0])

        def fault_along(direction: Array, where: str) -> str | None:
            slopes = self.slopes(x, direction)
            numerical = sum((s * _doubles(w)).sum() for s, w in zip(slopes, weights, strict=True))
            analytical = (gradient * direction).sum()
            if not self.disagree(analytical, numerical):
                return None
            return (
                f"for random output gradients, the gradient of {name}, {where}, is"
                f" {analytical:.8g} by backward but {numerical:.8g} by finite differences"
            )

        fault = fault_along(self.random.standard_normal(_shape(x)), "along a random direction")
        faults = (fault_along(e, f"element {_position(i, x)}") for i, e in enumerate(_one_hots(x)))
        return fault and next(filter(None, faults), fault)


def _position(flat_index: int, tensor: Tensor) -> str:
    place = [int(i) for i in np.unravel_index(flat_index, _shape(tensor))]
    return f"{place[:-1]}.{('real', 'imag')[place[-1]]}" if tensor.is_complex() else str(place)
