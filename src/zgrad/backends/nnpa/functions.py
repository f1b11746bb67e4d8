"""The accelerator's ops on single ztensors, each of which adds a call to their plan.

The library checks no shapes, and the hardware kills the process if they disagree. So each op here
checks its operands, and makes its own result.
"""

from typing import Any

from zgrad.backends.nnpa import abi
from zgrad.backends.nnpa.builder import WorkArea, ZTensor
from zgrad.backends.nnpa.problems import BadStatus
from zgrad.backends.nnpa.tiling import Role
from zgrad.backends.storage import Shape


def _run(name: str, shape: Shape, x: ZTensor, *rest: Any) -> ZTensor:
    out = x.plan.temporary(shape)
    x.plan.call(name, [x, *rest], [out])
    return out


def unary(name: str, x: ZTensor, *numbers: float) -> ZTensor:
    no_clip = (None,) if name in ("relu", "leaky_relu") else ()
    return _run(name, x.shape, x, *no_clip, *numbers)


def binary(name: str, a: ZTensor, b: ZTensor) -> ZTensor:
    if a.shape != b.shape:
        raise BadStatus(f"{name} of shapes {list(a.shape)} and {list(b.shape)}")
    return _run(name, a.shape, a, b)


def affine(x: ZTensor, scale: float, shift: float) -> ZTensor:
    """`x * scale + shift`. Other ops take no numbers, so this is how those get there."""
    rows = (x.plan.constant(number, (1, 1, x.shape[-1])) for number in (scale, shift))
    return affine_by(x, *rows)


def affine_by(x: ZTensor, scales: ZTensor, shifts: ZTensor) -> ZTensor:
    """With a scale and a shift for each column."""
    if not scales.shape == shifts.shape == (1, 1, x.shape[-1]):
        raise BadStatus(f"affine of shapes {[list(t.shape) for t in (x, scales, shifts)]}")
    return _run("affine", x.shape, x, scales, shifts)


def distance(a: ZTensor, b: ZTensor) -> ZTensor:
    """Between each row of `a` and that of `b`."""
    if a.shape != b.shape or len(a.shape) != 3:
        raise BadStatus(f"distance of shapes {list(a.shape)} and {list(b.shape)}")
    return _run("distance", (*a.shape[:2], 1), a, b)


def softmax(x: ZTensor, log: bool) -> ZTensor:
    activation = abi.SOFTMAX_LOG if log else abi.SOFTMAX_PLAIN
    return _run("softmax", x.shape, x, WorkArea(abi.SAVE_AREA_BYTES), activation)


def matmul(a: ZTensor, b: ZTensor, bias: ZTensor | None, transposed: tuple[bool, bool]) -> ZTensor:
    """`a @ b + bias`, where an operand may be stored transposed, or be shared by the stack."""
    (m, k), (depth, n) = (
        x.shape[:0:-1] if flag else x.shape[1:] for x, flag in zip((a, b), transposed, strict=True)
    )
    left, right = a.shape[0], b.shape[0]
    bias = bias or a.plan.constant(0.0, (right, 1, n))  # the device insists on one
    stacks_fit = min(left, right) in (1, max(left, right))
    if k != depth or bias.shape != (right, 1, n) or not stacks_fit:
        raise BadStatus(f"matmul of shapes {[list(x.shape) for x in (a, b, bias)]}")
    form, shape = matmul_form(left, right), (max(left, right), m, n)
    if any(transposed) and a.plan.device.has(form):
        return _run("matmul_transposed", shape, a, b, bias, *transposed, abi.MATMUL_ADDITION)
    return _run(form, shape, a, b, bias, abi.MATMUL_ADDITION)


def pool(name: str, x: ZTensor, taps: Shape, strides: Shape) -> ZTensor:
    """Of images, without padding."""
    sizes = _slid(name, x, taps, strides, False, abi.POOL_LIMITS)
    return _run(name, (x.shape[0], *sizes, x.shape[3]), x, abi.VALID_PADDING, *taps, *strides)


def convolve(
    x: ZTensor, filters: ZTensor, bias: ZTensor | None, strides: Shape, same: bool, relu: bool
) -> ZTensor:
    """Of images. With `same`, they are padded to give a result for each stride's start."""
    outputs = filters.shape[-1]
    bias = bias or x.plan.constant(0.0, (1, 1, outputs))  # the device insists on one
    filters_fit = filters.role is Role.FILTERS and filters.shape[2] == x.shape[-1]
    if not filters_fit or bias.shape != (1, 1, outputs):
        raise BadStatus(f"convolution of shapes {[list(t.shape) for t in (x, filters, bias)]}")
    sizes = _slid("convolution", x, filters.shape[:2], strides, same, abi.CONVOLUTION_LIMITS)
    options = abi.SAME_PADDING if same else abi.VALID_PADDING, *strides, int(relu), None
    return _run("convolution", (x.shape[0], *sizes, outputs), x, filters, bias, *options)


def window_fits(
    sizes: Shape, taps: Shape, strides: Shape, same: bool, limits: abi.WindowLimits
) -> bool:
    if not any(strides):
        return not same and taps == sizes and max(taps) <= limits.whole
    return all(
        0 < stride <= limits.stride
        and 0 < count <= limits.taps
        and size <= limits.length
        and (same or count + limits.slack <= size)
        for size, count, stride in zip(sizes, taps, strides, strict=True)
    )


def _slid(
    name: str, x: ZTensor, taps: Shape, strides: Shape, same: bool, limits: abi.WindowLimits
) -> Shape:
    """The height and width that a window leaves of images."""
    sizes = x.shape[1:-1]
    is_image = len(sizes) == 2 and x.role is Role.FEATURES
    if not (is_image and window_fits(sizes, taps, strides, same, limits)):
        raise BadStatus(
            f"{name} of shape {list(x.shape)}, by {list(taps)} in steps of {list(strides)}"
        )
    return tuple(
        (size - (1 if same else count)) // max(stride, 1) + 1
        for size, count, stride in zip(sizes, taps, strides, strict=True)
    )


def matmul_form(left_stack: int, right_stack: int) -> str:
    if left_stack == right_stack:
        return "matmul"
    return "matmul_shared_left" if left_stack == 1 else "matmul_shared_right"
