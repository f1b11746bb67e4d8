"""How elementwise kernels and softmax run on the device."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from zgrad.backends.nnpa import abi, functions, underflow
from zgrad.backends.nnpa.arguments import Argument
from zgrad.backends.nnpa.builder import Plan, ZTensor
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.problems import Declined
from zgrad.backends.nnpa.underflow import Zeros
from zgrad.backends.storage import Shape

Formula = Callable[..., ZTensor]  # from the operands' tiles at one place to the result's

_EXPONENTIALS = ("exp", "sigmoid", "softmax")  # to which a tiny operand is as good as zero
_ZEROS = {
    **dict.fromkeys(_EXPONENTIALS, Zeros.NEVER),
    **dict.fromkeys(("mul", "div", "silu", "gelu_tanh"), Zeros.WITH_A_FACTOR),
    **dict.fromkeys(("add", "sub"), Zeros.BY_CANCELLING),
}


def _check_number(number: float) -> None:
    if number and not abi.SMALLEST <= abs(number) <= abi.LARGEST:
        raise Declined("a number is outside DLFLOAT16's range")


def _forms(device: Device, full: Shape, keeps_rows: bool) -> list[tuple[Shape, Shape]]:
    """The shapes and tiles in which an operand may be on the device. The last pads least.

    A batched product leaves its result as a stack, and a convolution as images.
    """
    *stack, rows, columns = (1, *full)
    shapes: list[Shape] = [(math.prod(stack), rows, columns), (1, math.prod(stack) * rows, columns)]
    forms = [(shape, device.tile_for(shape)) for shape in dict.fromkeys(shapes)]
    if keeps_rows:
        return [(shape, tile) for shape, tile in forms if tile[2] == columns]
    if len(full) in (3, 4):
        images = full[0], *(1, *full[2:])[-2:], full[1]
        if count := device.images_per_tile(images):
            forms.insert(-1, (images, (count, *images[1:])))
    return forms


def _elementwise(
    device: Device,
    arrays: Sequence[Argument],
    steps: Sequence[str],
    formula: Formula,
    zeros: Zeros | None,
) -> list[Plan]:
    """`zeros` is None if no operand that is in range can give a result below it."""
    device.require(steps)
    full = np.broadcast_shapes(*(array.shape for array in arrays))
    if not full:
        raise Declined("a single number")

    def plan_as(shape: Shape, tile: Shape) -> Plan:
        plan, results = Plan(device), {}
        out = plan.empty(full, arrays[0].dtype)
        *views, target = (array.broadcast_to(full) for array in (*arrays, out))
        if len(shape) == 4:
            *views, target = (view.channels_last() for view in (*views, target))
        operands = [plan.operand(view, shape, tile) for view in views]
        for place in operands[0]:
            parts = [tiles[place] for tiles in operands]
            if steps[0] not in _EXPONENTIALS or len(steps) > 1:
                underflow.check_whole(parts)
            results[place] = formula(*parts)
            if zeros is not None:
                underflow.check_elements(results[place], parts, zeros)
        plan.store(target, results, shape, tile)
        plan.estimate(steps, shape)
        return plan.returning(out)

    if not (forms := _forms(device, full, keeps_rows="softmax" in steps)):
        raise Declined("a row is longer than the device's limit")
    return [plan_as(*form) for form in forms]


def _silu(x: ZTensor) -> ZTensor:
    return functions.binary("mul", x, functions.unary("sigmoid", x))


def _composed_gelu_tanh(x: ZTensor) -> ZTensor:
    """(1 + tanh u) / 2 is sigmoid(2u)."""
    linear = 2 * math.sqrt(2 / math.pi)
    slope = functions.affine(functions.binary("mul", x, x), linear * 0.044715, linear)
    return functions.binary("mul", x, functions.unary("sigmoid", functions.binary("mul", x, slope)))


def unary(device: Device, x: Argument, *, name: str) -> list[Plan]:
    if name == "gelu":
        raise Declined("exact GELU stays on the CPU; the device has only the tanh form")
    zeros = _ZEROS.get(name)
    if name == "silu":
        return _elementwise(device, [x], ["sigmoid", "mul"], _silu, zeros)
    if name == "gelu_tanh" and not device.has(name):
        steps = ["mul", "affine", "mul", "sigmoid", "mul"]
        return _elementwise(device, [x], steps, _composed_gelu_tanh, zeros)
    epsilon = (0.0,) if name == "rsqrt" else ()
    return _elementwise(device, [x], [name], lambda x: functions.unary(name, x, *epsilon), zeros)


def leaky_relu(device: Device, x: Argument, slope: float) -> list[Plan]:
    if not 0 <= slope <= 1:
        raise Declined("the slope is outside [0, 1]")
    _check_number(slope)
    name, zeros = "leaky_relu", Zeros.WITH_A_FACTOR if slope else None
    return _elementwise(device, [x], [name], lambda x: functions.unary(name, x, slope), zeros)


def swiglu(device: Device, gate: Argument, up: Argument) -> list[Plan]:
    def formula(gate: ZTensor, up: ZTensor) -> ZTensor:
        return functions.binary("mul", _silu(gate), up)

    return _elementwise(device, [gate, up], ["sigmoid", "mul", "mul"], formula, _ZEROS["mul"])


def binary(device: Device, a: Any, b: Any, *, name: str) -> list[Plan]:
    zeros = _ZEROS.get(name)
    if isinstance(a, Argument) and isinstance(b, Argument):
        return _elementwise(device, [a, b], [name], partial(functions.binary, name), zeros)
    number_is_left = not isinstance(a, Argument)
    x, number = (b, a) if number_is_left else (a, b)
    _check_number(number)
    zeros = zeros if number else None
    if zeros is Zeros.BY_CANCELLING:  # only a sum with a tiny number can be tinier still
        zeros = Zeros.NEVER if abs(number) < underflow.SAFE else None
    sign = -1.0 if number_is_left else 1.0
    affine = {"add": (1.0, number), "sub": (sign, -sign * number), "mul": (number, 0.0)}.get(name)
    if affine:
        return _elementwise(device, [x], ["affine"], lambda x: functions.affine(x, *affine), zeros)

    def formula(x: ZTensor) -> ZTensor:
        filled = functions.affine(x, 0.0, number)
        return functions.binary(name, *((filled, x) if number_is_left else (x, filled)))

    return _elementwise(device, [x], ["affine", name], formula, zeros)


def softmax(device: Device, x: Argument, *, log: bool) -> list[Plan]:
    return _elementwise(device, [x], ["softmax"], partial(functions.softmax, log=log), Zeros.NEVER)
