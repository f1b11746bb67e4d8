"""How matrix products, and their gradients, run on the device."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.context import context
from zgrad.backends.kernels.quantized import BLOCK
from zgrad.backends.nnpa import functions, underflow
from zgrad.backends.nnpa.arguments import Argument
from zgrad.backends.nnpa.builder import Plan, Tiles
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.problems import Declined
from zgrad.backends.nnpa.tiling import CODES, Role, places
from zgrad.backends.simd.backend import gradient_products
from zgrad.backends.storage import Shape


class Product(NamedTuple):
    tiles: Tiles
    shape: Shape
    tile: Shape


def multiply(
    plan: Plan,
    a: Argument,
    b: Argument,
    bias: Argument | None = None,
    *,
    gradient: Argument | None = None,
    scales: Argument | None = None,
) -> Product:
    """(..., m, k) @ (..., k, n) + (n). There is a bias only if `b` is a single matrix.

    A factor that is a view of `gradient` is scaled. With `scales`, `b` holds codes.
    """
    device, batch = plan.device, np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    stack, (m, k), n = math.prod(batch), a.shape[-2:], b.shape[-1]
    tile_stack, tile_m, tile_k, tile_n = device.product_tile_for(stack, m, k, n)
    # One matrix can serve the whole stack where the device has that form; else it is repeated.
    left, right = (1 if math.prod(x.shape[:-2]) == 1 else stack for x in (a, b))
    if not device.has(functions.matmul_form(left, right)):
        left = right = stack
    device.require(["matmul", "add"] if tile_k < k else ["matmul"])

    def factor(x: Argument, count: int, *tile: int) -> tuple[Tiles, bool]:
        transposed = device.has("matmul_transposed") and 0 < x.strides[-2] < x.strides[-1]
        if transposed:
            x, tile = x.swapaxes(-1, -2), tile[::-1]
        tiles = plan.operand(
            x.broadcast_to((*batch, *x.shape[-2:])) if count > 1 else x,
            (count, *x.shape[-2:]),
            (min(count, tile_stack), *tile),
            scaled=gradient is not None and x.place == gradient.place,
            scales=scales if x.place == b.place else None,
        )
        return tiles, transposed

    first, flip_a = factor(a, left, tile_m, tile_k)
    second, flip_b = factor(b, right, tile_k, tile_n)
    addends = {} if bias is None else plan.operand(bias, (1, 1, n), (1, 1, tile_n), Role.BIAS)
    underflow.check_whole(addends.values())
    result = Product({}, (stack, m, n), (tile_stack, tile_m, tile_n))
    for (s, i, j), _ in places(result.shape, result.tile):
        for p in range(-(-k // tile_k)):
            factors = (
                first[(s % left, p, i) if flip_a else (s % left, i, p)],
                second[(s % right, j, p) if flip_b else (s % right, p, j)],
            )
            addend = None if p else addends.get((0, 0, j))
            term = functions.matmul(*factors, addend, (flip_a, flip_b))
            underflow.check_product(term, *factors, (flip_a, flip_b))
            total = functions.binary("add", result.tiles[s, i, j], term) if p else term
            result.tiles[s, i, j] = total
    plan.estimate(["matmul"], result.shape, k)
    return result


def _product(
    plan: Plan, dtype: np.dtype[Any], a: Argument, b: Argument, *rest: Any, **options: Any
) -> Argument:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = plan.empty((*batch, a.shape[-2], b.shape[-1]), dtype)
    plan.store(out, *multiply(plan, a, b, *rest, **options))
    return out


def matmul(device: Device, a: Argument, b: Argument, *rest: Any, **options: Any) -> Plan:
    plan = Plan(device)
    return plan.returning(_product(plan, a.dtype, a, b, *rest, **options))


def linear(device: Device, x: Argument, weight: Argument, bias: Argument | None) -> Plan:
    if bias is not None and bias.ndim != 1:
        raise Declined("the device adds one bias to every row")
    return matmul(device, x, weight.T, bias)


def add_matmul_(device: Device, target: Argument, a: Argument, b: Argument) -> list[Plan]:
    """The sum is made where the target is, but for a gradient always on the host, in float32."""
    is_backward, on_host = context.phase == "backward", Plan(device)
    product = multiply(on_host, a, b, gradient=a if is_backward else None)
    on_host.store(target, *product, adds=True)
    if is_backward or not device.has("add"):
        return [on_host]

    plan = Plan(device)
    plan.native.follows_first = True
    olds, sums = plan.operand(target, product.shape, product.tile), Tiles()
    underflow.check_whole(olds.values())
    for place, term in multiply(plan, a, b).tiles.items():
        sums[place] = functions.binary("add", olds[place], term)
        underflow.check_elements(sums[place], (olds[place], term), underflow.Zeros.BY_CANCELLING)
    plan.store(target, sums, product.shape, product.tile)
    plan.estimate(["add"], product.shape, is_extra=True)
    return [plan, on_host]


def grad_matmul(device: Device, grad: Argument, a: Argument, b: Argument, *wanted: bool) -> Plan:
    plan = Plan(device)

    def gradient(operand: Argument, left: Argument, right: Argument, transposed: bool) -> Argument:
        dtype = operand.dtype if operand.dtype == dtypes.bfloat16._numpy else dtypes.float32._numpy
        out = _product(plan, dtype, left, right, gradient=grad)
        return out.swapaxes(-1, -2) if transposed else out

    for_a, for_b = cast(Any, gradient_products)(grad, a, b, *wanted)
    return plan.returning((for_a and gradient(a, *for_a), for_b and gradient(b, *for_b)))


def compressed_matmul(
    device: Device,
    x: Argument,
    codes: Argument,
    scales: Argument | None,
    bias: Argument | None,
    width: int,
    transposed: bool,
) -> Plan:
    """The codes are expanded as they are converted, which happens once."""
    matrix = codes
    if scales is not None:
        size = codes.shape[1]
        is_row_major = codes.strides == (size, 1) and scales.strides == (4 * scales.shape[1], 4)
        if codes.dtype not in CODES or scales.dtype != np.float32 or not is_row_major:
            raise Declined("the codes or their scales are not row-major")
        row = size * (2 if codes.dtype == np.uint8 else 1)  # the strides count codes from here on
        if not width <= row == BLOCK * scales.shape[1] or len(scales) != len(codes):
            raise Declined("the codes and their scales do not fit")
        matrix = replace(codes, shape=(len(codes), width), strides=(row, 1))
    gradient = x if context.phase == "backward" and bias is None else None
    factor = matrix.T if transposed else matrix
    return matmul(device, x, factor, bias, gradient=gradient, scales=scales)
