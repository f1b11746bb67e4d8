"""How attention and its gradients run on the device. See csrc/nnpa/routines/attention.cpp."""

from math import prod
from typing import Any

import numpy as np

from zgrad.backends import _native
from zgrad.backends.nnpa import abi, functions, underflow
from zgrad.backends.nnpa.arguments import Argument
from zgrad.backends.nnpa.builder import Plan, ZTensor
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.problems import Declined
from zgrad.backends.nnpa.tiling import device_bytes
from zgrad.backends.storage import Shape

_BLOCK_QUERIES = 128  # Fewer would waste less on hidden keys, but would take more calls.
_BLOCK_BYTES = 8 << 20  # of scores: a quarter of a z16 core's L2 cache
_PACKED_KEYS = 256  # that a query of packed rows is assumed to see, since a plan has no values
# The numbers of `AttentionProblem::MaskKind`.
_MASKS = {np.dtype(np.bool_): 1, np.dtype(np.float32): 2, np.dtype(np.int32): 3}


def _stacked(heads: Argument) -> Shape:
    return prod(heads.shape[:2]), *heads.shape[2:]


def _operand(plan: Plan, heads: Argument, is_gradient: bool = False) -> ZTensor:
    """As one tile, which the routine cuts into blocks."""
    tile = plan.whole(heads, _stacked(heads), scaled=is_gradient)
    underflow.check_attended(tile)
    return tile


def _result(
    plan: Plan, like: Argument, width: int, transposed: bool = False
) -> tuple[Argument, int]:
    """A new array, and the slot that is to fill it.

    Its heads lie inside its positions if they do in `like`, so that joining them takes no copy.
    """
    order = (0, 2, 1, 3) if 0 < like.strides[1] < like.strides[2] else (0, 1, 2, 3)
    array = plan.empty((*like.transpose(*order).shape[:3], width), like.dtype).transpose(*order)
    target = array.swapaxes(2, 3) if transposed else array
    shape = _stacked(target)
    plan.device.require_room(shape)
    tile = plan.temporary(shape)
    plan.store(target, {(0, 0, 0): tile}, shape, shape)
    return array, tile.slot


def _mask_fields(plan: Plan, mask: Argument | None, scores: Shape) -> tuple[int, int, Shape]:
    """Its place, its kind and its strides."""
    if mask is None:
        return -1, 0, (0,) * 4
    if mask.dtype not in _MASKS:
        raise Declined("the mask is neither boolean nor float32")
    view = mask if mask.dtype == np.int32 else mask.broadcast_to(scores)
    steps = [stride // mask.dtype.itemsize for stride in view.strides]
    return plan.on_host(mask), _MASKS[mask.dtype], (*steps, 0, 0)[:4]


def _problem(
    plan: Plan, query: Argument, key: Argument, value: Argument, mask: Argument | None, *rest: Any
) -> _native.AttentionProblem:
    """What forward and backward share, which is to find each block's weights."""
    causal, scale, probability, seed = rest
    device, (batch, heads, queries, width) = plan.device, query.shape
    keys, group = key.shape[2], heads // key.shape[1]
    device.require(["matmul", "softmax", "add", "affine"])
    if not abi.SMALLEST <= abs(scale) <= abi.LARGEST:
        raise Declined("the scale is outside DLFLOAT16's range")
    if probability and not isinstance(seed, Argument):
        raise Declined("dropout's seed is not an array")

    limits, longest = device.library.limits, max(keys, width, value.shape[3])
    rows = min(_BLOCK_QUERIES, queries, max(1, min(limits[1:3]) // group))
    sides = [(group * rows, longest), (longest, max(width, value.shape[3])), (width, group * rows)]
    for side in sides:
        device.require_room((1, *side))
        device.require_room((1, *side[::-1]))
    largest = max(device_bytes(*side[::way]) for side in sides for way in (1, -1))
    stack = max(1, min(_BLOCK_BYTES, limits.bytes) // largest)

    seen = min(keys, (queries + rows) // 2) if causal else keys
    if mask is not None and mask.dtype == np.int32:
        seen = min(keys, _PACKED_KEYS)
    # The cores' two passes over the scores each cost about what converting them would.
    plan.estimate(["matmul"], (batch * heads, queries, seen), width + value.shape[3])
    plan.estimate(["softmax"], (batch * heads, queries, seen))

    return _native.AttentionProblem(
        *map(device.function, ("matmul", "softmax", "add")),
        heads,
        rows,
        stack,
        bool(causal),
        scale,
        probability,
        plan.on_host(seed) if probability else -1,
        *_mask_fields(plan, mask, (batch, heads, queries, keys)),
        _operand(plan, query).slot,
        functions.affine(_operand(plan, key.swapaxes(2, 3)), scale, 0.0).slot,
    )


def attention(device: Device, query: Argument, key: Argument, value: Argument, *rest: Any) -> Plan:
    plan = Plan(device)
    problem, values = _problem(plan, query, key, value, *rest), _operand(plan, value)
    out, slot = _result(plan, query, value.shape[3])
    stats = plan.empty((*query.shape[:3], 2), np.dtype(np.float32))
    plan.native.attention(problem, values.slot, slot, plan.on_host(stats))
    return plan.returning((out, stats))


def attention_backward(
    device: Device,
    grad: Argument,
    query: Argument,
    key: Argument,
    value: Argument,
    mask: Argument | None,
    _out: Argument,
    _stats: Argument,
    *rest: Any,
) -> Plan:
    """A block has whole rows of weights, so it needs neither of forward's results."""
    plan = Plan(device)
    problem = _problem(plan, query, key, value, mask, *rest)
    products = plan.work[0]
    plan.estimate(["matmul"], products.shape, products.depth + query.shape[3])
    keys, values = _operand(plan, key), _operand(plan, value.swapaxes(2, 3))
    grads = _operand(plan, grad, is_gradient=True)
    arrays, slots = zip(
        *(_result(plan, x, x.shape[3], transposed=x is not query) for x in (query, key, value)),
        strict=True,
    )
    plan.native.attention_backward(problem, keys.slot, values.slot, grads.slot, slots)
    return plan.returning(arrays)
