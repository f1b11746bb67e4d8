"""Records of the primitives on bits and counts, with definitions in Python's own integers."""

import math
import operator
from typing import Any

import numpy as np

from zgrad.testing.kernels.definitions import DEFINITIONS, random_words
from zgrad.testing.ops.records import Call, Named, Op, Values, below, mask, real

_WIDTHS = [(f"{sign}int{bits}", bits) for sign in ("", "u") for bits in (8, 16, 32, 64)]


def _any_bits(name: str, bits: int, *shape: int) -> Values:
    low, high = (0, 2**bits) if name[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1))
    return Values(shape, max(low, -(2**62)), min(high, 2**62), name)


def _tensor(fw: Any, numbers: list[int], dtype: Any, shape: Any) -> Any:
    """The numbers' low bits."""
    words = np.array([number % 2**64 for number in numbers], np.uint64)
    return fw.tensor(words.astype(fw.zeros(0, dtype=dtype).numpy().dtype)).reshape(tuple(shape))


def _on_words(name: str, samples: list[Call], refused: list[Call]) -> Op:
    """An elementwise primitive, which its kernel's definition defines."""

    def definition(fw: Any, *tensors: Any) -> Any:
        first, *_ = tensors = fw.broadcast_tensors(*tensors)
        numbers = DEFINITIONS[name](*(x.numpy() for x in tensors))
        return _tensor(fw, numbers, first.dtype, first.shape)

    return Op(f"primitives.{name}", samples, refused, definition)


def _reduce_bitwise(fw: Any, x: Any, reduce: str, dim: Any = None, keepdim: bool = False) -> Any:
    array = x.numpy()
    axes = range(x.ndim) if dim is None or not x.ndim else np.ravel(dim).tolist()
    numbers = DEFINITIONS["reduce_bitwise"](array, axes, reduce)
    return fw.tensor(numbers, dtype=x.dtype).reshape(array.sum(tuple(axes), keepdims=keepdim).shape)


def _count_equal(fw: Any, a: Any, b: Any, dim: Any = None) -> Any:
    return fw.tensor(np.sum((a == b).numpy(), dim), dtype=fw.int64)


def _compare_total_order(fw: Any, a: Any, b: Any, relation: str) -> Any:
    def key(x: float) -> tuple[float, ...]:
        sign = math.copysign(1, x)
        return (2 * sign,) if math.isnan(x) else (sign, x)

    a, b = fw.broadcast_tensors(a, b)
    keys = (map(key, x.flatten().tolist()) for x in (a, b))
    return fw.tensor([*map(getattr(operator, relation), *keys)], dtype=fw.bool).reshape(a.shape)


def _random_bits(fw: Any, state: Any, size: Any, dtype: Any = None) -> Any:
    (key, first), count = state.tolist(), math.prod(size)
    words = random_words(key, first, count)
    return fw.tensor([key, first + count]), _tensor(fw, words, dtype or fw.int32, size)


_WORDS = [
    *(Call(_any_bits(name, bits, 6)) for name, bits in _WIDTHS),
    *(Call(Values((6,), 0, 5, name)) for name, _ in _WIDTHS),
    Call(below(9)),
    Call(below(9, 0, 2)),
]
_SHIFTS = [
    *(Call(_any_bits(name, bits, 9), Values((9,), 0, bits + 4, name)) for name, bits in _WIDTHS),
    Call(below(9, 2, 1, low=-9), below(3, 5, low=-3)),
    Call(below(0, low=-9), below(64, low=20)),
    Call(below(9, 0), below(9)),
]
_NOT_INTEGERS = [Call(real(2)), Call(mask(2))]
_BAD_SHIFTS = [Call(real(2), 1), Call(mask(2), mask(2)), Call(below(3, 2), below(3, 3))]

OPS = [
    _on_words("bit_count", _WORDS, _NOT_INTEGERS),
    _on_words("leading_zeros", _WORDS, _NOT_INTEGERS),
    _on_words("shift_right_logical", _SHIFTS, _BAD_SHIFTS),
    _on_words("shift_right_arithmetic", _SHIFTS, _BAD_SHIFTS),
    Op(
        "primitives.reduce_bitwise",
        [
            call
            for reduce in ("and", "or", "xor")
            for call in (
                Call(below(99, 2, 3, low=-99), reduce),
                Call(_any_bits("uint32", 32, 2, 3, 2), reduce, (0, -1), True),
                Call(mask(6, 3), reduce, dim=-1),
                Call(below(9), reduce, 0),
                Call(Values((0, 2), 0, 9, "int8"), reduce, 0),
            )
        ],
        [Call(real(2), "or"), Call(mask(2), "nand"), Call(mask(2), "or", 1)],
        _reduce_bitwise,
    ),
    Op(
        "primitives.count_equal",
        [
            Call(below(2, 3, 4), below(2, 4)),
            Call(mask(3, 4), mask(3, 4), -1),
            Call(real(0), real()),
        ],
        [Call(real(2), real(3)), Call(real(2), real(2), 1)],
        _count_equal,
    ),
    Op(
        "primitives.compare_total_order",
        [
            call
            for relation in ("eq", "ne", "lt", "le", "gt", "ge")
            for call in (
                Call(real(4, 1), real(4), relation),
                Call(Values((9,), -1, 2, "float16"), Values((), -1, 0, "float16"), relation),
                Call(below(2, 9, low=-2), below(2, 9, low=-2), relation),
                Call(real(0), real(), relation),
            )
        ],
        [Call(real(2), real(3), "lt"), Call(real(2), real(2), "<")],
        _compare_total_order,
    ),
    Op(
        "primitives.random_bits",
        [
            Call(below(99, 2), (2, 3)),
            Call(below(0, 2, low=-99), (200,), Named("uint8")),
            Call(below(2**40, 2), (), dtype=Named("int64")),
            Call(below(99, 2), (0,)),
        ],
        [Call(real(2), (2,)), Call(below(9, 3), (2,)), Call(below(9, 2), (2,), Named("float32"))],
        _random_bits,
    ),
]
