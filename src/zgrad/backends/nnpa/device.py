"""The accelerator's ops on single ztensors.

The library checks no shapes, and the hardware kills the process if they disagree. So each op here
checks its operands, and makes its own result.
"""

import functools
from typing import Any

import numpy as np

from zgrad.backends.nnpa import abi
from zgrad.backends.nnpa.library import Library
from zgrad.backends.nnpa.problems import BadStatus
from zgrad.backends.nnpa.ztensor import Role, ZTensor, page_aligned
from zgrad.backends.storage import Shape


class Device:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.has = library.functions.__contains__
        self._constant_rows = functools.lru_cache(maxsize=64)(self._make_constant_rows)

    def _make_constant_rows(self, value: float, stack: int, columns: int) -> ZTensor:
        shape = stack, 1, columns
        return ZTensor(self.library, shape, role=Role.BIAS).stick(np.full(shape, value, np.float32))

    def _run(self, name: str, shape: Shape, *args: Any) -> ZTensor:
        if not self.has(name):
            raise BadStatus(f"{name} is not available")
        out = ZTensor(self.library, shape)
        handles = (arg.handle if isinstance(arg, ZTensor) else arg for arg in args)
        self.library.call(abi.FUNCTIONS[name].symbol, *handles, out.handle)
        return out

    def unary(self, name: str, x: ZTensor, *numbers: float) -> ZTensor:
        no_clip = (self.library.ffi.NULL,) if name in ("relu", "leaky_relu") else ()
        return self._run(name, x.shape, x, *no_clip, *numbers)

    def binary(self, name: str, a: ZTensor, b: ZTensor) -> ZTensor:
        if a.shape != b.shape:
            raise BadStatus(f"{name} of shapes {list(a.shape)} and {list(b.shape)}")
        return self._run(name, a.shape, a, b)

    def affine(self, x: ZTensor, scale: float, shift: float) -> ZTensor:
        """`x * scale + shift`. Other ops take no numbers, so this is how those get there."""
        rows = (self._constant_rows(number, 1, x.shape[-1]) for number in (scale, shift))
        return self._run("affine", x.shape, x, *rows)

    def softmax(self, x: ZTensor, log: bool) -> ZTensor:
        _keep_alive, save_area = page_aligned(self.library, abi.SAVE_AREA_BYTES)
        activation = abi.SOFTMAX_LOG if log else abi.SOFTMAX_PLAIN
        return self._run("softmax", x.shape, x, save_area, activation)

    def matmul(
        self, a: ZTensor, b: ZTensor, bias: ZTensor | None, transposed: tuple[bool, bool]
    ) -> ZTensor:
        """`a @ b + bias`, where an operand may be stored transposed, or be shared by the stack."""
        (m, k), (depth, n) = (
            x.shape[:0:-1] if flag else x.shape[1:]
            for x, flag in zip((a, b), transposed, strict=True)
        )
        left, right = a.shape[0], b.shape[0]
        bias = bias or self._constant_rows(0.0, right, n)  # the device insists on one
        stacks_fit = min(left, right) in (1, max(left, right))
        if k != depth or bias.shape != (right, 1, n) or not stacks_fit:
            raise BadStatus(f"matmul of shapes {[list(x.shape) for x in (a, b, bias)]}")
        form = matmul_form(left, right)
        shape = max(left, right), m, n
        if any(transposed) and self.has(form):
            return self._run(
                "matmul_transposed", shape, a, b, bias, *transposed, abi.MATMUL_ADDITION
            )
        return self._run(form, shape, a, b, bias, abi.MATMUL_ADDITION)

    def pool(self, name: str, x: ZTensor, taps: Shape, strides: Shape) -> ZTensor:
        """Of images, without padding."""
        sizes = _slid(name, x, taps, strides, False, abi.POOL_LIMITS)
        shape = x.shape[0], *sizes, x.shape[3]
        return self._run(name, shape, x, abi.VALID_PADDING, *taps, *strides)

    def convolve(
        self,
        x: ZTensor,
        filters: ZTensor,
        bias: ZTensor | None,
        strides: Shape,
        same: bool,
        relu: bool,
    ) -> ZTensor:
        """Of images. With `same`, they are padded to give a result for each stride's start."""
        outputs = filters.shape[-1]
        bias = bias or self._constant_rows(0.0, 1, outputs)  # the device insists on one
        filters_fit = filters.role is Role.FILTERS and filters.shape[2] == x.shape[-1]
        if not filters_fit or bias.shape != (1, 1, outputs):
            raise BadStatus(f"convolution of shapes {[list(t.shape) for t in (x, filters, bias)]}")
        sizes = _slid("convolution", x, filters.shape[:2], strides, same, abi.CONVOLUTION_LIMITS)
        padding = abi.SAME_PADDING if same else abi.VALID_PADDING
        options = padding, *strides, int(relu), self.library.ffi.NULL
        return self._run("convolution", (x.shape[0], *sizes, outputs), x, filters, bias, *options)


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
