"""How z17 normalises rows, in the layout of the products around them.

The device's own layer norm wants each row in a page of its own, and takes a single weight for all
features. So this uses its distance between rows, and spreads numbers over rows by outer products.
"""

from math import prod, sqrt

import numpy as np

from zgrad.backends.nnpa import abi, functions, underflow
from zgrad.backends.nnpa.arguments import Argument
from zgrad.backends.nnpa.builder import Plan, Tiles, ZTensor
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.problems import Declined
from zgrad.backends.nnpa.tiling import Role
from zgrad.backends.nnpa.underflow import Zeros

_PLAIN = False, False  # neither factor is transposed
# Past this, in deviations, rounding a row for the device has lost too much of what is left of it.
_LARGEST_MEAN = 4.0


def _row(plan: Plan, array: Argument) -> ZTensor:
    row = plan.whole(array, (1, 1, len(array)), Role.BIAS)
    underflow.check_whole([row])
    return row


def _inverse_deviations(x: ZTensor, centre: ZTensor, eps: float) -> ZTensor:
    deviations = functions.affine(functions.distance(x, centre), 1 / sqrt(x.shape[2]), 0.0)
    variances = functions.binary("mul", deviations, deviations)
    inverses = functions.unary("rsqrt", variances, max(eps, 2 * abi.SMALLEST))
    underflow.check_below(inverses, underflow.SAFE**-0.5)
    return inverses


def normalize(
    device: Device,
    x: Argument,
    weight: Argument | None,
    bias: Argument | None,
    eps: float,
    centers: bool = True,
) -> Plan:
    device.require(["distance", "rsqrt", "matmul", "affine", "mul", "sub"])
    shape = _, rows, width = 1, prod(x.shape[:-1]), x.shape[-1]
    tile = device.tile_for(shape)
    device.require_room((*tile[:2], width))
    device.require_room((1, width, 1))
    if not eps <= abi.LARGEST:
        raise Declined("a number is outside DLFLOAT16's range")

    plan = Plan(device)
    tiles = plan.operand(x, shape, tile)
    ones = plan.constant(1.0, (1, 1, width))
    weights = ones if weight is None else _row(plan, weight)
    biases = None if bias is None else _row(plan, bias)
    results, means, inverses = Tiles(), Tiles(), Tiles()
    for place, part in tiles.items():
        underflow.check_whole([part])
        if centers:
            shares = plan.constant(1 / width, (1, width, 1), Role.FEATURES)
            mean = functions.matmul(part, shares, None, _PLAIN)
            centre = functions.matmul(mean, ones, None, _PLAIN)
            inverse = _inverse_deviations(part, centre, eps)
            offset = functions.binary("mul", mean, inverse)
            underflow.check_below(offset, _LARGEST_MEAN, "a row's mean is too large for DLFLOAT16")
            part = functions.binary("sub", part, centre)
        else:
            inverse = _inverse_deviations(part, functions.affine(part, 0.0, 0.0), eps)
            mean = functions.affine(inverse, 0.0, 0.0)
        factors = functions.matmul(inverse, weights, None, _PLAIN)
        underflow.check_product(factors, inverse, weights, _PLAIN)
        result = functions.binary("mul", part, factors)
        underflow.check_elements(result, (part, factors), Zeros.WITH_A_FACTOR)
        results[place] = functions.affine_by(result, ones, biases) if biases else result
        means[place], inverses[place] = mean, inverse

    out, stats = plan.empty(x.shape, x.dtype), plan.empty((*x.shape[:-1], 2), np.dtype(np.float32))
    plan.store(out, results, shape, tile)
    for column, values in enumerate((means, inverses)):
        plan.store(stats.column(column), values, (1, rows, 1), (*tile[:2], 1))
    plan.estimate(["distance", "affine", "mul", *["sub"] * centers], shape)
    plan.estimate(["matmul"] * (3 if centers else 1), shape, 1, is_extra=True)
    return plan.returning((out, stats))
