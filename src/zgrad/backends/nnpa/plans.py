"""How each kernel runs on the device. A planner takes the kernel's arguments, or declines them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends.nnpa import abi, underflow
from zgrad.backends.nnpa.device import Device, matmul_form
from zgrad.backends.nnpa.problems import Declined
from zgrad.backends.nnpa.residency import Operand, Result
from zgrad.backends.nnpa.tiling import Tiles, images_per_tile, places, product_tile_for, tile_for
from zgrad.backends.nnpa.ztensor import Role, ZTensor
from zgrad.backends.storage import Array, Shape

Formula = Callable[..., ZTensor]  # from the operands' tiles at one place to the result's

_EXPONENTIALS = ("exp", "sigmoid", "softmax")  # to which a tiny operand is as good as zero
_ZEROS: dict[str, underflow.Zeros] = {
    **dict.fromkeys(_EXPONENTIALS, underflow.never),
    **dict.fromkeys(("mul", "div", "silu", "gelu_tanh"), underflow.with_a_factor),
    **dict.fromkeys(("add", "sub"), underflow.by_cancelling),
}


class Plan(NamedTuple):
    operands: Sequence[Operand]
    compute: Callable[..., Tiles]  # from the operands' tiles
    full: Shape  # the result's shape on the host
    shape: Shape
    tile: Shape
    steps: Sequence[str]  # the device functions that it takes
    depth: int = 0  # of a matrix product
    taps: int = 1  # of a window, each of which costs what the steps do

    @property
    def work(self) -> Shape:
        return self.taps, *self.shape

    def run(self, operands: Sequence[Tiles]) -> Result:
        return Result(self.compute(*operands), self.shape, self.tile)


def require(device: Device, steps: Sequence[str]) -> None:
    library = device.library
    for step in steps:
        if not device.has(step):
            raise Declined(
                f"{library.generation} with libzdnn {library.version_text} has no {step}"
            )


def _check_number(number: float) -> None:
    if number and not abi.SMALLEST <= abs(number) <= abi.LARGEST:
        raise Declined("a number is outside DLFLOAT16's range")


def _elementwise(
    device: Device,
    arrays: Sequence[Array],
    steps: Sequence[str],
    formula: Formula,
    zeros: underflow.Zeros | None,
) -> Plan:
    """`zeros` is None if no operand that is in range can give a result below it."""
    require(device, steps)
    full = np.broadcast_shapes(*(array.shape for array in arrays))
    if not full:
        raise Declined("a single number")

    def operands_as(shape: Shape) -> list[Operand]:
        tile = tile_for(shape, device.library.limits)
        return [Operand(array, full, shape, tile) for array in arrays]

    def is_resident(operands: list[Operand]) -> bool:
        return any(operand.resident(device.library) for operand in operands)

    # One matrix pads least, but a batched product leaves its result as a stack, and a convolution
    # as images, whose rows are not the host's.
    *stack, rows, columns = (1, *full)
    operands = operands_as((math.prod(stack), rows, columns))
    if not is_resident(operands) and len(full) in (3, 4) and "softmax" not in steps:
        shape = full[0], *(1, *full[2:])[-2:], full[1]
        tile = images_per_tile(device.library, shape), *shape[1:]
        operands = [Operand(array, full, shape, tile) for array in arrays]
    if not is_resident(operands):
        operands = operands_as((1, math.prod(stack) * rows, columns))

    def checked(*parts: ZTensor) -> ZTensor:
        if steps[0] not in _EXPONENTIALS or len(steps) > 1:
            underflow.check_whole(parts)
        result = formula(*parts)
        if zeros:
            underflow.check_elements(result, parts, zeros)
        return result

    def compute(*tiled: Tiles) -> Tiles:
        return {place: checked(*(tiles[place] for tiles in tiled)) for place in tiled[0]}

    return Plan(operands, compute, full, operands[0].shape, operands[0].tile, steps)


def _silu(device: Device, x: ZTensor) -> ZTensor:
    return device.binary("mul", x, device.unary("sigmoid", x))


def _composed_gelu_tanh(device: Device, x: ZTensor) -> ZTensor:
    """(1 + tanh u) / 2 is sigmoid(2u)."""
    linear = 2 * math.sqrt(2 / math.pi)
    slope = device.affine(device.binary("mul", x, x), linear * 0.044715, linear)
    return device.binary("mul", x, device.unary("sigmoid", device.binary("mul", x, slope)))


def unary(device: Device, x: Array, *, name: str) -> Plan:
    if name == "gelu":
        raise Declined("exact GELU stays on the CPU; the device has only the tanh form")
    zeros = _ZEROS.get(name)
    if name == "silu":
        return _elementwise(device, [x], ["sigmoid", "mul"], partial(_silu, device), zeros)
    if name == "gelu_tanh" and not device.has(name):
        steps = ["mul", "affine", "mul", "sigmoid", "mul"]
        return _elementwise(device, [x], steps, partial(_composed_gelu_tanh, device), zeros)
    epsilon = (0.0,) if name == "rsqrt" else ()
    return _elementwise(device, [x], [name], lambda x: device.unary(name, x, *epsilon), zeros)


def _leaky_relu(device: Device, x: Array, slope: float) -> Plan:
    if not 0 <= slope <= 1:
        raise Declined("the slope is outside [0, 1]")
    _check_number(slope)
    name, zeros = "leaky_relu", underflow.with_a_factor if slope else None
    return _elementwise(device, [x], [name], lambda x: device.unary(name, x, slope), zeros)


def _swiglu(device: Device, gate: Array, up: Array) -> Plan:
    def formula(gate: ZTensor, up: ZTensor) -> ZTensor:
        return device.binary("mul", _silu(device, gate), up)

    return _elementwise(device, [gate, up], ["sigmoid", "mul", "mul"], formula, _ZEROS["mul"])


def _binary(device: Device, a: Any, b: Any, *, name: str) -> Plan:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return _elementwise(device, [a, b], [name], partial(device.binary, name), _ZEROS.get(name))
    number_is_left = not isinstance(a, np.ndarray)
    x, number = (b, a) if number_is_left else (a, b)
    _check_number(number)
    zeros = _ZEROS.get(name) if number else None
    if zeros is underflow.by_cancelling:  # only a sum with a tiny number can be tinier still
        zeros = underflow.never if abs(number) < underflow.SAFE else None
    sign = -1.0 if number_is_left else 1.0
    affine = {"add": (1.0, number), "sub": (sign, -sign * number), "mul": (number, 0.0)}.get(name)
    if affine:
        return _elementwise(device, [x], ["affine"], lambda x: device.affine(x, *affine), zeros)

    def formula(x: ZTensor) -> ZTensor:
        filled = device.affine(x, 0.0, number)
        return device.binary(name, *((filled, x) if number_is_left else (x, filled)))

    return _elementwise(device, [x], ["affine", name], formula, zeros)


def _softmax(device: Device, x: Array, *, log: bool) -> Plan:
    plan = _elementwise(device, [x], ["softmax"], lambda x: device.softmax(x, log), underflow.never)
    if plan.tile[2] < plan.shape[2]:
        raise Declined("a row is longer than the device's limit")
    return plan


def matmul(device: Device, a: Array, b: Array, bias: Array | None = None) -> Plan:
    """(..., m, k) @ (..., k, n) + (n). There is a bias only if `b` is a single matrix."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    stack, (m, k), n = math.prod(batch), a.shape[-2:], b.shape[-1]
    tile_stack, tile_m, tile_k, tile_n = product_tile_for((stack, m, k, n), device.library.limits)
    # One matrix can serve the whole stack where the device has that form; else it is repeated.
    left, right = (1 if math.prod(x.shape[:-2]) == 1 else stack for x in (a, b))
    if not device.has(matmul_form(left, right)):
        left = right = stack
    require(device, ["matmul", "add"] if tile_k < k else ["matmul"])

    def operand(x: Array, count: int, tile: tuple[int, int]) -> tuple[Operand, bool]:
        transposed = device.has("matmul_transposed") and 0 < x.strides[-2] < x.strides[-1]
        if transposed:
            x, tile = x.swapaxes(-1, -2), (tile[1], tile[0])
        rows, columns = x.shape[-2:]
        full = (*batch, rows, columns) if count > 1 else x.shape
        return Operand(x, full, (count, rows, columns), (min(count, tile_stack), *tile)), transposed

    first, flip_a = operand(a, left, (tile_m, tile_k))
    second, flip_b = operand(b, right, (tile_k, tile_n))
    biases = [] if bias is None else [Operand(bias, (n,), (1, 1, n), (1, 1, tile_n), Role.BIAS)]
    shape, tile = (stack, m, n), (tile_stack, tile_m, tile_n)

    def compute(a: Tiles, b: Tiles, bias: Tiles | None = None) -> Tiles:
        result: Tiles = {}
        underflow.check_whole((bias or {}).values())
        for (s, i, j), _ in places(shape, tile):
            for p in range(-(-k // tile_k)):
                factors = (
                    a[(s % left, p, i) if flip_a else (s % left, i, p)],
                    b[(s % right, j, p) if flip_b else (s % right, p, j)],
                )
                addend = bias[0, 0, j] if bias and not p else None
                product = device.matmul(*factors, addend, (flip_a, flip_b))
                underflow.check_product(product, *factors, (flip_a, flip_b))
                result[s, i, j] = device.binary("add", result[s, i, j], product) if p else product
        return result

    return Plan([first, second, *biases], compute, (*batch, m, n), shape, tile, ["matmul"], k)


def linear(device: Device, x: Array, weight: Array, bias: Array | None) -> Plan:
    if bias is not None and bias.ndim != 1:
        raise Declined("the device adds one bias to every row")
    return matmul(device, x, weight.T, bias)


_UNARY = ("relu", "tanh", "sigmoid", "exp", "log", "sqrt", "rsqrt", "silu", "gelu", "gelu_tanh")
_BINARY = ("add", "sub", "mul", "div", "minimum", "maximum")

PLANNERS: dict[str, Callable[..., Plan]] = {
    **{name: partial(unary, name=name) for name in _UNARY},
    **{name: partial(_binary, name=name) for name in _BINARY},
    "leaky_relu": _leaky_relu,
    "swiglu": _swiglu,
    "softmax": partial(_softmax, log=False),
    "log_softmax": partial(_softmax, log=True),
    "matmul": matmul,
    "linear": linear,
}
