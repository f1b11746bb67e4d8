"""The form of an op's record. Records run unchanged on zgrad and on PyTorch."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Values:
    """Stands for a random tensor. Without a dtype, it takes the floating-point one under test."""

    shape: tuple[int, ...]
    low: float = -2
    high: float = 2
    dtype: str | None = None
    differentiable: bool = True
    is_complex: bool = False  # with both parts in that range and of that dtype


def real(*shape: int) -> Values:
    return Values(shape)


def positive(*shape: int) -> Values:
    return Values(shape, 0.5, 2)


def small(*shape: int) -> Values:
    """For long sums and products, which half precision would otherwise not follow."""
    return Values(shape, -0.7, 0.7)


def complex_(*shape: int) -> Values:
    return Values(shape, is_complex=True)


def constant(*shape: int) -> Values:
    return Values(shape, 0.5, 2, differentiable=False)


def below(high: int, *shape: int, low: int = 0) -> Values:
    return Values(shape, low, high, "int64")


def mask(*shape: int) -> Values:
    return Values(shape, 0, 2, "bool")


@dataclass(frozen=True)
class Named:
    """Stands for one of the framework's own objects, such as the dtype `Named("int8")`."""

    name: str


class Call:
    """The arguments of one call, among which `Values` may be nested in lists and tuples."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs

    def __repr__(self) -> str:
        return f"Call{self.args}{self.kwargs or ''}"

    def bind(
        self, framework: Any, dtype: str, strided: bool = False, seed: int = 0
    ) -> tuple[list[Any], Callable[..., tuple[Any, Any]]]:
        """The differentiable tensors, and a function from those to the (args, kwargs)."""
        random, made = np.random.default_rng(seed), []

        def make(spec: Values) -> Any:
            draw: Any = random.integers if spec.dtype else random.uniform
            values, name = draw(spec.low, spec.high, spec.shape), spec.dtype or dtype
            if spec.is_complex:
                values = values + 1j * draw(spec.low, spec.high, spec.shape)
                name = "complex128" if name == "float64" else "complex64"
            values = np.array(values, order="F" if strided else "C")
            tensor = framework.from_numpy(values).to(getattr(framework, name))
            if spec.dtype or not spec.differentiable:
                return tensor
            made.append(tensor.requires_grad_())
            return _Variable(len(made) - 1)

        template = substitute([self.args, list(self.kwargs.values())], Values, make)
        template = substitute(template, Named, lambda named: getattr(framework, named.name))

        def arguments(*variables: Any) -> tuple[Any, Any]:
            args, values = substitute(template, _Variable, lambda slot: variables[slot.number])
            return args, dict(zip(self.kwargs, values, strict=True))

        return made, arguments


@dataclass(frozen=True)
class _Variable:
    number: int


def substitute(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(substitute(item, kind, replace) for item in value)
    return replace(value) if isinstance(value, kind) else value


@dataclass(frozen=True)
class Op:
    """An op's samples, and the calls that it must refuse."""

    path: str  # below the framework's top module
    samples: Sequence[Call]
    refused: Sequence[Call]
    # For an op that PyTorch lacks: the same thing, from the framework and the op's arguments.
    definition: Callable[..., Any] | None = None
    # Calls whose results depend on the framework's own random numbers.
    random_samples: Sequence[Call] = ()
    # From the framework and a sample's first argument to the one that the op gets in its place.
    prepare: Callable[..., Any] | None = None
    # From the framework and the op's result to what is checked, if the result is not unique.
    observe: Callable[..., Any] | None = None
    takes_halves: bool = True

    @classmethod
    def each(cls, paths: str, *fields: Any, **named_fields: Any) -> list["Op"]:
        """The same record for each of several ops, whose paths are separated by spaces."""
        return [cls(path, *fields, **named_fields) for path in paths.split()]

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def function(self, framework: Any) -> Any:
        return functools.reduce(getattr, self.path.split("."), framework)
