"""Fills tensors with starting values, in place and unrecorded. Each returns its tensor."""

import math

import numpy as np

from zgrad.backends.dtypes import float64
from zgrad.core.generator import Generator
from zgrad.core.grad_mode import no_grad
from zgrad.core.interop import values_of
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import check_choice, check_floats
from zgrad.ops.tensor.creation import eye, from_values
from zgrad.ops.tensor.random import rand, randn

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_",
    "normal_", "ones_", "orthogonal_", "sparse_", "trunc_normal_", "uniform_", "xavier_normal_",
    "xavier_uniform_", "zeros_",
]  # fmt: skip

_LINEAR = ["linear", "sigmoid", *(f"conv{t}{n}d" for t in ("", "_transpose") for n in (1, 2, 3))]
_GAINS = {**dict.fromkeys(_LINEAR, 1.0), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps a signal's variance through a nonlinearity. `param` is a leak."""
    check_choice("calculate_gain", "nonlinearity", nonlinearity, [*_GAINS, "leaky_relu"])
    return _GAINS.get(nonlinearity) or math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """One value throughout."""
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """All zero."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """All one."""
    return constant_(tensor, 1)


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: expected a matrix, got shape {list(tensor.shape)}")
    return tensor.copy_(eye(*tensor.shape))


@no_grad()
def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Uniform on [a, b)."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill a tensor from a normal distribution, without recording the change.

    Args:
        tensor: Floats of any shape.
        mean: The distribution's mean.
        std: Its standard deviation.
        generator: The source of random numbers. The default is the one that `manual_seed` seeds.

    Returns:
        The same tensor.

    Example:
        >>> weight = nn.init.normal_(zgrad.empty(100, 100), std=0.02)
        >>> round(weight.std().item(), 2)
        0.02
    """
    return tensor.normal_(mean, std, generator=generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normally distributed, given that the value lies in [a, b]."""
    from statistics import NormalDist  # slow to import

    check_floats("trunc_normal_", tensor)
    if not (std > 0 and a < b):
        raise ValueError(f"trunc_normal_: expected std > 0 and a < b, got {std}, {a} and {b}")
    normal = NormalDist(mean, std)
    low, high = normal.cdf(a), normal.cdf(b)
    chances = low + (high - low) * rand(tensor.numel(), dtype=float64, generator=generator)
    values = list(map(normal.inv_cdf, chances.clamp(1e-300, 1 - 1e-16).tolist()))
    return tensor.copy_(from_values(values, float64).clamp(a, b).view(tensor.shape))


def _fans(op: str, tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2:
        raise ValueError(f"{op}: expected at least 2 dimensions, got shape {list(tensor.shape)}")
    outputs, inputs, *window = tensor.shape
    return {"fan_in": inputs * math.prod(window), "fan_out": outputs * math.prod(window)}


def _xavier_std(op: str, tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / (sum(_fans(op, tensor).values()) or 1))


def _kaiming_std(op: str, tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    check_choice(op, "mode", mode, ("fan_in", "fan_out"))
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(op, tensor)[mode] or 1)


def _uniform_with_std(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill a weight uniformly, with a deviation of `gain * sqrt(2 / (fan_in + fan_out))`.

    Args:
        tensor: A weight of shape (outputs, inputs, *taps). Its `fan_in` is the inputs times the
            taps, and its `fan_out` is the outputs times the taps.
        gain: A factor for the activation that follows, as `calculate_gain` gives it.
        generator: The source of random numbers. The default is the one that `manual_seed` seeds.

    Returns:
        The same tensor.

    Example:
        >>> weight = nn.init.xavier_uniform_(zgrad.empty(150, 50))
        >>> round(weight.std().item(), 2)
        0.1
    """
    return _uniform_with_std(tensor, _xavier_std("xavier_uniform_", tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal, with deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0, _xavier_std("xavier_normal_", tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform, with deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    std = _kaiming_std("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return _uniform_with_std(tensor, std, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fill a weight normally, with a deviation of `calculate_gain(nonlinearity, a) / sqrt(fan)`.

    Args:
        tensor: A weight of shape (outputs, inputs, *taps). Its `fan_in` is the inputs times the
            taps, and its `fan_out` is the outputs times the taps.
        a: The negative slope of the activation that follows, if that is "leaky_relu".
        mode: "fan_in" keeps the size of the activations, and "fan_out" that of the gradients.
        nonlinearity: The name of the activation that follows.
        generator: The source of random numbers. The default is the one that `manual_seed` seeds.

    Returns:
        The same tensor.

    Example:
        >>> weight = nn.init.kaiming_normal_(zgrad.empty(100, 200), nonlinearity="relu")
        >>> round(weight.std().item(), 2)
        0.1
    """
    std = _kaiming_std("kaiming_normal_", tensor, a, mode, nonlinearity)
    return normal_(tensor, 0, std, generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Random orthonormal rows, or columns if those are fewer, of `tensor.flatten(1)`."""
    check_floats("orthogonal_", tensor)
    columns = _fans("orthogonal_", tensor)["fan_in"]
    if not tensor.numel():
        return tensor
    tall = sorted((len(tensor), columns), reverse=True)
    q, r = np.linalg.qr(values_of(randn(tall, dtype=float64, generator=generator)))
    q *= np.sign(np.diagonal(r)) * gain  # QR's own choice of signs would favour some directions
    matrix = from_values(q, float64)
    return tensor.copy_((matrix.t() if len(tensor) < columns else matrix).reshape(tensor.shape))


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """A convolution's weight that passes on as many channels of each group as it can."""
    if tensor.ndim not in (3, 4, 5) or groups < 1 or len(tensor) % groups:
        raise ValueError(
            f"dirac_: expected 3 to 5 dimensions, of which {groups} groups divide the first;"
            f" got shape {list(tensor.shape)}"
        )
    outputs, inputs, *window = tensor.shape
    centre = (..., *(size // 2 for size in window))
    tensor.zero_()[centre] = eye(outputs // groups, inputs).repeat(groups, 1)
    return tensor


@no_grad()
def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """A normal matrix, with a random share `sparsity` of each column at zero."""
    if tensor.ndim != 2 or not 0 <= sparsity <= 1:
        raise ValueError(
            f"sparse_: expected a matrix and a sparsity from 0 to 1,"
            f" got shape {list(tensor.shape)} and {sparsity}"
        )
    ranks = rand(tensor.shape, dtype=float64, generator=generator).argsort(dim=0)
    zeroed = ranks < math.ceil(sparsity * len(tensor))
    return normal_(tensor, 0, std, generator).masked_fill_(zeroed, 0)


# Older names, which are left out of the manual.
constant, normal, orthogonal, uniform = constant_, normal_, orthogonal_, uniform_
kaiming_normal, kaiming_uniform = kaiming_normal_, kaiming_uniform_
xavier_normal, xavier_uniform = xavier_normal_, xavier_uniform_
