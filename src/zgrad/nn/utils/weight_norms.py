"""Weights that are computed from other parameters before each call of their module."""

from typing import Any, TypeVar

from zgrad.core.grad_mode import no_grad
from zgrad.core.tensor import Tensor
from zgrad.nn.module import Module
from zgrad.nn.parameter import Parameter
from zgrad.ops.shapes import existing_dim
from zgrad.ops.tensor.random import randn

M = TypeVar("M", bound=Module)


class _ComputedWeight:
    """A forward pre-hook that sets the attribute `name`."""

    suffixes: tuple[str, ...]  # of the members that take the parameter's place

    def __init__(self, op: str, module: Module, name: str) -> None:
        self.name = name
        if not isinstance(getattr(module, name, None), Parameter):
            raise ValueError(f"{op}: {type(module).__name__} has no parameter {name!r}")

    def weight(self, module: Module, updating: bool) -> Tensor:
        raise NotImplementedError

    def members(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Module, _args: Any) -> None:
        setattr(module, self.name, self.weight(module, module.training))

    def install(self, module: M, *members: Tensor) -> M:
        delattr(module, self.name)
        for suffix, member in zip(self.suffixes, members, strict=True):
            if isinstance(member, Parameter):
                module.register_parameter(self.name + suffix, member)
            else:
                module.register_buffer(self.name + suffix, member)
        with no_grad():
            module._register(self.name, self.weight(module, False), "computed")
        module.register_forward_pre_hook(self)
        return module

    @classmethod
    def remove(cls, op: str, module: M, name: str) -> M:
        hooks = module._call_hooks().before
        for key, (hook, _) in hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                weight = hook.weight(module, False)
                for suffix in ("", *cls.suffixes):
                    delattr(module, name + suffix)
                module.register_parameter(name, Parameter(weight, weight.requires_grad))
                del hooks[key]
                return module
        raise ValueError(f"{op}: {type(module).__name__} has no such norm on {name!r}")


class Lengths:
    """Measures a weight at each index of one dimension, or as a whole."""

    def __init__(self, weight: Tensor, dim: int | None) -> None:
        is_whole = dim is None or dim == -1
        self.dim = None if is_whole else existing_dim("weight_norm", dim or 0, weight._array)

    def __call__(self, v: Tensor) -> Tensor:
        if self.dim is None:
            return v.norm()
        others = [dim for dim in range(v.ndim) if dim != self.dim]
        return v.norm(2, others, keepdim=True) if others else v.abs()


class _WeightNorm(_ComputedWeight):
    suffixes = "_g", "_v"
    lengths: Lengths

    def weight(self, module: Module, _updating: bool) -> Tensor:
        g, v = self.members(module)
        return v * (g / self.lengths(v))


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as its length `<name>_g` and its direction `<name>_v`.

    Each index of `dim` has a length of its own. With None or, as in PyTorch, -1, there is one.
    """
    hook, weight = _WeightNorm("weight_norm", module, name), getattr(module, name)
    hook.lengths = Lengths(weight, dim)
    parts = hook.lengths(weight.detach()), weight
    return hook.install(module, *(Parameter(x, weight.requires_grad) for x in parts))


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Undo `weight_norm`, keeping the weight's value."""
    return _WeightNorm.remove("remove_weight_norm", module, name)


class PowerIteration:
    """Estimates a weight's largest singular value, from guesses `u` and `v` at its two vectors."""

    def __init__(
        self, module: Module, weight: Tensor, iterations: int, eps: float, dim: int | None
    ) -> None:
        if iterations < 1:
            raise ValueError(f"spectral_norm: n_power_iterations must be above 0, got {iterations}")
        if dim is None:
            dim = int(getattr(module, "transposed", False))  # as a transposed convolution is
        self.dim = existing_dim("spectral_norm", dim, weight._array)
        self.iterations, self.eps = iterations, eps

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.size(self.dim), -1)

    def unit(self, x: Tensor) -> Tensor:
        return x / x.norm().clamp(min=self.eps)

    def start(self, weight: Tensor) -> list[Tensor]:
        return [self.unit(randn(size, dtype=weight.dtype)) for size in self.matrix(weight).shape]

    def iterate(self, matrix: Tensor, u: Tensor, v: Tensor, count: int) -> None:
        with no_grad():
            for _ in range(count):
                v.copy_(self.unit(u @ matrix))
                u.copy_(self.unit(matrix @ v))

    def norm(self, matrix: Tensor, u: Tensor, v: Tensor, updating: bool) -> Tensor:
        self.iterate(matrix, u, v, self.iterations if updating else 0)
        # Copies, since a second call may update the vectors before this one's backward.
        return u.clone().dot(matrix @ v.clone())


class _SpectralNorm(_ComputedWeight):
    suffixes = "_orig", "_u", "_v"
    method: PowerIteration

    def weight(self, module: Module, updating: bool) -> Tensor:
        original, u, v = self.members(module)
        return original / self.method.norm(self.method.matrix(original), u, v, updating)


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide a weight by its largest singular value, which each training call estimates anew.

    `dim` counts the outputs: by default 1 for a transposed convolution, and otherwise 0.
    """
    hook, weight = _SpectralNorm("spectral_norm", module, name), getattr(module, name)
    hook.method = PowerIteration(module, weight, n_power_iterations, eps, dim)
    return hook.install(module, weight, *hook.method.start(weight))


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Undo `spectral_norm`, keeping the weight's value."""
    return _SpectralNorm.remove("remove_spectral_norm", module, name)
