"""Records of the primitives on bits and counts, with definitions in Python's own integers."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

from zgrad.testing.kernels.definitions import random_words
from zgrad.testing.ops.records import Call, Named, Op, Values, below, mask, real

_WIDTHS = [(f"{sign}int{bits}", bits) for sign in ("", "u") for bits in (8, 16, 32, 64)]


def _any_bits(name: str, bits: int, *shape: int) -> Values:
    low, high = (0, 2**bits) if name[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1))
    return Values(shape, max(low, -(2**62)), min(high, 2**62), name)


def _wrapped(number: int, bits: int, signed: bool) -> int:
    number %= 1 << bits
    return number - (1 << bits) if signed and number >> (bits - 1) else number


def _tensor(fw: Any, numbers: list[int], dtype: Any, shape: Any) -> Any:
    wrapped = [_wrapped(number, 8 * dtype.itemsize, dtype.is_signed) for number in numbers]
    return fw.tensor(wrapped, dtype=dtype).reshape(tuple(shape))


def _on_words(function: Callable[..., int]) -> Callable[..., Any]:
    """A definition from `function(width, *unsigned words)`."""

    def definition(fw: Any, *tensors: Any) -> Any:
        bits, tensors = 8 * tensors[0].element_size(), fw.broadcast_tensors(*tensors)
        rows = zip(*(x.flatten().tolist() for x in tensors), strict=True)
        numbers = [function(bits, *(n % 2**bits for n in row)) for row in rows]
        return _tensor(fw, numbers, tensors[0].dtype, tensors[0].shape)

    return definition


def _folded(fw: Any, x: Any, fold: Callable[..., Any], dtype: Any, dim: Any, keepdim: bool) -> Any:
    listed = range(x.ndim) if dim is None else dim if isinstance(dim, tuple) else [dim]
    dims = {d % max(x.ndim, 1) for d in listed}
    kept = [1 if d in dims else size for d, size in enumerate(x.shape)]
    groups: dict[Any, list[Any]] = {at: [] for at in itertools.product(*map(range, kept))}
    for at in itertools.product(*map(range, x.shape)):
        groups[tuple(0 if d in dims else i for d, i in enumerate(at))].append(x[at].item())
    shape = [size for d, size in enumerate(kept) if keepdim or d not in dims]
    return fw.tensor([*map(fold, groups.values())], dtype=dtype).reshape(shape)


def _reduce_bitwise(fw: Any, x: Any, reduce: str, dim: Any = None, keepdim: bool = False) -> Any:
    def fold(numbers: list[int]) -> Any:
        combine = getattr(operator, f"__{reduce}__")
        return functools.reduce(combine, numbers, -1 if reduce == "and" else 0)

    return _folded(fw, x, fold, x.dtype, dim, keepdim)


def _count_equal(fw: Any, a: Any, b: Any, dim: Any = None) -> Any:
    return _folded(fw, a == b, sum, fw.int64, dim, False)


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
    Op("primitives.bit_count", _WORDS, _NOT_INTEGERS, _on_words(lambda _, x: x.bit_count())),
    Op(
        "primitives.leading_zeros",
        _WORDS,
        _NOT_INTEGERS,
        _on_words(lambda bits, x: bits - x.bit_length()),
    ),
    Op(
        "primitives.shift_right_logical",
        _SHIFTS,
        _BAD_SHIFTS,
        _on_words(lambda bits, x, count: x >> min(count, bits)),
    ),
    Op(
        "primitives.shift_right_arithmetic",
        _SHIFTS,
        _BAD_SHIFTS,
        _on_words(lambda bits, x, count: _wrapped(x, bits, True) >> min(count, bits)),
    ),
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
