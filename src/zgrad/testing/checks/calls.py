"""Checking one call from an op's record: by finite differences, its definition or the reference."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from zgrad.autograd import engine
from zgrad.autograd.gradient_check import gradcheck, gradgradcheck
from zgrad.backends import dispatch
from zgrad.backends.nnpa import offload
from zgrad.backends.reference import ReferenceBackend
from zgrad.backends.storage import Array
from zgrad.core.generator import Generator, default_generator
from zgrad.core.grad_mode import enable_grad
from zgrad.core.interop import from_numpy, values_of
from zgrad.core.tensor import Tensor
from zgrad.testing.checks.conformance import Mismatch, difference
from zgrad.testing.ops.records import Call, Op


def prepared(
    op: Op,
    call: Call,
    framework: Any,
    dtype: str,
    *,
    strided: bool = False,
    function: Callable[..., Any] | None = None,
) -> tuple[Callable[..., tuple[Any, ...]], list[Any]]:
    """A function from the call's differentiable tensors to its results, and those tensors.

    `function` replaces the op's own. One whose name ends in "_" may change its first argument, so
    it gets a copy, and that copy is its result.
    """
    variables, arguments = call.bind(framework, dtype, strided)
    run: Any = function or op.function(framework)
    name = getattr(run, "__name__", "")
    writes = op.name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))

    def results(*tensors: Any) -> tuple[Any, ...]:
        args, kwargs = arguments(*tensors)
        if op.prepare:
            args = op.prepare(framework, args[0]), *args[1:]
        if writes:
            run(target := args[0].clone(), *args[1:], **kwargs)
            return (target,)
        result = run(*args, **kwargs)
        if op.observe:
            result = op.observe(framework, result)
        return tuple(result) if isinstance(result, tuple) else (result,)

    return results, variables


# Records name their ops below a framework's top module, which no layer imports.
ZGRAD = importlib.import_module("zgrad")
# A definition does the same float64 arithmetic in another order.
DEFINITION_TOLERANCE = 1e-6


def calls(op: Op) -> list[Call]:
    return [*op.samples, *op.random_samples]


@contextmanager
def on_the_reference(backend: ReferenceBackend | None = None) -> Iterator[None]:
    """Keep every kernel of the whole process off the fast backends."""

    def install(backends: Sequence[dispatch.Backend]) -> None:
        dispatch.backends.clear()
        for one in reversed(backends):
            dispatch.install_backend(one)

    usual = list(dispatch.backends)
    install([backend or ReferenceBackend()])
    try:
        with offload("off"):
            yield
    finally:
        install(usual)


@contextmanager
def _checking(op: Op, call: Call) -> Iterator[None]:
    """The same random numbers each time, and any error as a Mismatch that names the call."""
    state = default_generator.get_state()
    default_generator.set_state(Generator().get_state())
    try:
        with enable_grad():
            yield
    except Exception as error:
        raise Mismatch(f"{op.path}, sample {calls(op).index(call)}: {error}") from error
    finally:
        default_generator.set_state(state)


def _pulled_back(outputs: Sequence[Tensor], inputs: Sequence[Tensor], again: bool) -> list[Tensor]:
    """The inputs' gradients for fixed random cotangents."""
    live, random = [y for y in outputs if y.requires_grad], np.random.default_rng(1)
    if not (live and inputs):
        return []
    seeds = [from_numpy(np.array(random.standard_normal(y.shape))).to(y.dtype) for y in live]
    return list(engine.grad(live, inputs, seeds, True, again, materialize_grads=True))


def outcome(
    op: Op, call: Call, dtype: str, orders: int, function: Callable[..., Any] | None = None
) -> dict[str, Array]:
    """A call's results, and their gradients of the first order or of the first two."""
    with _checking(op, call):
        run, variables = prepared(op, call, ZGRAD, dtype, function=function)
        results = run(*variables)
        found = {"result": results, "gradient": _pulled_back(results, variables, False)}
        if orders > 1:  # apart, since a recorded backward pass avoids the fused kernels
            recorded = _pulled_back(results, variables, True)
            found["second-order gradient"] = _pulled_back(recorded, variables, False)
        return {
            f"{kind} {i}": values_of(tensor.detach().to_dense())
            for kind, tensors in found.items()
            for i, tensor in enumerate(tensors)
        }


def compare(
    op: Op, call: Call, actual: dict[str, Array], expected: dict[str, Array], tolerance: float
) -> None:
    with _checking(op, call):
        if actual.keys() != expected.keys():
            raise Mismatch(f"expected {list(expected)}, got {list(actual)}")
        for name in expected:
            if fault := difference(actual[name], expected[name], tolerance):
                raise Mismatch(f"{name} {fault}")


def is_differentiable(op: Op, call: Call) -> bool:
    with _checking(op, call):
        run, variables = prepared(op, call, ZGRAD, "float64")
        return any(y.dtype._has_gradients for y in variables and run(*variables))


def check_gradients(op: Op, call: Call) -> None:
    """Raise Mismatch unless the float64 gradients of both orders match finite differences."""
    with _checking(op, call):
        run, variables = prepared(op, call, ZGRAD, "float64")
        gradcheck(run, variables, fast_mode=True)
        gradgradcheck(run, variables, fast_mode=True)


def check_definition(op: Op, call: Call) -> None:
    """Raise Mismatch unless the results and gradients are those of the op's definition."""
    assert op.definition is not None
    expected = outcome(op, call, "float64", 1, partial(op.definition, ZGRAD))
    compare(op, call, outcome(op, call, "float64", 1), expected, DEFINITION_TOLERANCE)
