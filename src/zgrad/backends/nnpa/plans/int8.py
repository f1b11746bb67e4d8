"""How z17 multiplies 8-bit codes. See csrc/nnpa/routines/products.cpp."""

import numpy as np

from zgrad.backends import _native
from zgrad.backends.kernels.int8_products import PANEL, ROTATED, SPAN, WORD_CODES
from zgrad.backends.nnpa.arguments import Argument
from zgrad.backends.nnpa.builder import Plan
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.problems import Declined


def _multiply(
    plan: Plan,
    out: Argument,
    x: Argument,
    codes: Argument,
    scales: Argument,
    addend: Argument | None,
    gains: Argument | None = None,
) -> None:
    device, (rows, depth), columns = plan.device, x.shape, scales.shape[1]
    device.require(["matmul_int8"])
    floats = [array for array in (scales, addend, gains) if array is not None]
    if any(array.dtype != np.float32 for array in (x, *floats)):
        raise Declined("only float32 is multiplied in integers")
    if not all(array.is_row_major for array in (codes, *floats)):
        raise Declined("the codes or what goes with them are not row-major")
    blocks, spans = -(-depth // ROTATED), -(-depth // SPAN)
    panels = -(-columns // PANEL), blocks * ROTATED // WORD_CODES, PANEL
    wanted = panels, np.dtype(np.uint32), spans
    if (codes.shape, codes.dtype, len(scales)) != wanted or out.shape != (rows, columns):
        raise Declined("the codes and their scales do not fit")
    span = min(SPAN, blocks * ROTATED)
    for shape in ((1, rows, span), (1, span, columns), (1, rows, columns)):
        device.require_room(shape)
    arrays = x, codes, scales, addend, gains, out
    places = [-1 if array is None else plan.on_host(array) for array in arrays]
    steps = [stride // x.dtype.itemsize for stride in x.strides]
    function = device.function("matmul_int8")
    plan.native.int8_linear(_native.Int8Problem(function, rows, depth, columns, steps, *places))
    plan.estimate(["matmul_int8"], (spans, rows, columns), span)
    plan.estimate(["stick"], (1, rows + columns, span // 2), taps=spans, is_extra=True)


def int8_linear(
    device: Device, x: Argument, codes: Argument, scales: Argument, *rest: Argument | None
) -> Plan:
    plan = Plan(device)
    out = plan.empty((len(x), scales.shape[1]), x.dtype)
    _multiply(plan, out, x, codes, scales, *rest)
    return plan.returning(out)


def add_int8_linear_(
    device: Device, target: Argument, x: Argument, codes: Argument, scales: Argument
) -> Plan:
    _multiply(plan := Plan(device), target, x, codes, scales, target)
    return plan
