"""Plain Python versions of the simple kernels, and of those that no gradient can vouch for.

Each takes its kernel's arguments, and gives a flat list: the elements of the result, or of the
arrays that the kernel writes, in row-major order.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.testing.kernels import cached, compressed, int8_products, recurrent

Definition = Callable[..., list[Any]]
_WORD = 2**64
_AS_OPERATORS = "neg abs add sub mul eq ne lt le"
_AS_IN_MATH = """floor ceil trunc exp expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan
    atan2 sinh cosh tanh asinh acosh atanh erf erfc lgamma hypot copysign fmod gcd"""


def flat_list(x: Any) -> list[Any]:
    return list(np.ravel(x).tolist())


def _each(function: Callable[..., Any]) -> Definition:
    """`function` of each element of the broadcast operands, or None where Python refuses one."""

    def guarded(*numbers: float) -> Any:
        try:
            return function(*numbers)
        except (ArithmeticError, ValueError):
            return None

    return lambda *args: list(map(guarded, *map(flat_list, np.broadcast_arrays(*args))))


def _on_words(function: Callable[..., int]) -> Definition:
    """`function` of the width in bits, and of each element's bits as an unsigned number."""

    def definition(*operands: Array) -> list[Any]:
        words = (x.view(f"u{x.itemsize}") for x in operands)
        return _each(functools.partial(function, 8 * operands[0].itemsize))(*words)

    return definition


def _lanes(x: Array, axes: Sequence[int]) -> list[list[Any]]:
    """The elements along `axes`, for each position in the other axes."""
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    return [flat_list(moved[at]) for at in np.ndindex(*moved.shape[: x.ndim - len(axes)])]


def _rank(number: float) -> tuple[bool, float]:
    """NaN comes after every number."""
    return (True, 0) if number != number else (False, number)


def _position_of(largest: bool) -> Callable[[list[float]], int]:
    """Of the first extreme. NaN beats any number."""
    sign = 1 if largest else -1
    return lambda lane: max(range(len(lane)), key=lambda i: _rank(sign * lane[i]))


def _running_extreme(x: Array, axis: int, largest: bool) -> list[int]:
    first = _position_of(largest)
    lanes = [[i - first(lane[i::-1]) for i in range(len(lane))] for lane in _lanes(x, [axis])]
    return flat_list(np.moveaxis(np.reshape(lanes, np.moveaxis(x, axis, -1).shape), -1, axis))


def _argsort(x: Array, count: int, descending: bool) -> list[int]:
    def order(lane: list[float]) -> list[int]:
        return sorted(range(len(lane)), key=lambda i: _rank(lane[i]), reverse=descending)

    return [position for lane in _lanes(x, [-1]) for position in order(lane)[:count]]


def _searchsorted(rows: Array, values: Array, right: bool) -> list[int]:
    before = operator.le if right else operator.lt
    wanted = _lanes(values, [-1]) if rows.ndim > 1 else [flat_list(values)]
    return [
        sum(before(_rank(item), _rank(value)) for item in row)
        for row, its_values in zip(_lanes(rows, [-1]), wanted, strict=True)
        for value in its_values
    ]


def _nonzero(x: Array) -> list[int]:
    return [i for position in np.ndindex(*x.shape) if x[position] != 0 for i in position]


def _reduce_bitwise(x: Array, axes: Sequence[int], operation: str) -> list[int]:
    combine, start = {
        "and": (operator.and_, True if x.dtype == bool else -1),
        "or": (operator.or_, 0),
        "xor": (operator.xor, 0),
    }[operation]
    return [functools.reduce(combine, lane, start) for lane in _lanes(x, axes)]


def _split_mix(seed: int, position: int) -> int:
    word = (seed + (position + 1) * 0x9E3779B97F4A7C15) % _WORD
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        word = (word ^ word >> shift) * factor % _WORD
    return word


def random_words(key: int, first: int, count: int) -> list[int]:
    return [_split_mix(_split_mix(key, 0), first + i) for i in range(count)]


def _total_order(width: int, word: int) -> int:
    negative, size = divmod(word, 2 ** (width - 1))
    return int(-1 - size if negative else size)


def _shift_right_arithmetic(width: int, word: int, count: int) -> int:
    return int(word - (word >> (width - 1)) * 2**width) >> min(count, width)


def _trunc_divide(a: float, b: float) -> float:
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def _adamw_step(*args: Any) -> list[float]:
    *state, steps, grad, settings = args
    lr, beta1, beta2, eps, weight_decay, l2_penalty, maximize = flat_list(settings)
    step = steps.item() + 1

    def update(value: float, mean: float, square: float, grad: float) -> tuple[float, ...]:
        grad = (-grad if maximize else grad) + l2_penalty * value
        mean, square = beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * grad**2
        size = math.sqrt(square / (1 - beta2**step)) + eps
        return value - lr * (weight_decay * value + mean / (1 - beta1**step) / size), mean, square

    return [*itertools.chain(*zip(*_each(update)(*state, grad), strict=True)), step]


def _add_matmul(target: Array, a: Array, b: Array) -> list[float]:
    pairs = itertools.product(_lanes(a, [1]), _lanes(b, [0]))
    products = (math.fsum(map(operator.mul, row, column)) for row, column in pairs)
    return list(map(operator.add, flat_list(target), products))


def _cross_entropy_gradient(
    logits: Array, targets: Array, factor: float, ignored: int
) -> list[float]:
    losses, gradient = [], []
    for row, target in zip(_lanes(logits, [1]), flat_list(targets), strict=True):
        total, counts = math.fsum(map(math.exp, row)), target != ignored
        losses.append(math.log(total) - row[target] if counts else 0)
        gradient += [
            counts * factor * (math.exp(x) / total - (i == target)) for i, x in enumerate(row)
        ]
    return losses + gradient


DEFINITIONS: dict[str, Definition] = {
    **{name: _each(getattr(operator, name)) for name in _AS_OPERATORS.split()},
    **{name: _each(getattr(math, name)) for name in _AS_IN_MATH.split()},
    **{f"{name}_": _each(getattr(operator, name)) for name in ("add", "sub", "mul")},
    **dict.fromkeys(("div", "div_"), _each(operator.truediv)),
    "sign": _each(lambda x: (x > 0) - (x < 0)),
    "round": _each(round),
    "remainder": _each(operator.mod),
    "floor_divide": _each(operator.floordiv),
    "trunc_divide": _each(_trunc_divide),
    "bitwise_not": _each(lambda x: not x if isinstance(x, bool) else ~x),
    "bitwise_and": _each(operator.and_),
    "bitwise_or": _each(operator.or_),
    "bitwise_xor": _each(operator.xor),
    "bit_count": _on_words(lambda _, word: word.bit_count()),
    "leading_zeros": _on_words(lambda width, word: width - word.bit_length()),
    "shift_left": _on_words(lambda width, word, count: word << min(count, width)),
    "shift_right_logical": _on_words(lambda width, word, count: word >> min(count, width)),
    "shift_right_arithmetic": _on_words(_shift_right_arithmetic),
    "total_order": _on_words(_total_order),
    "reduce_bitwise": _reduce_bitwise,
    "random_bits": lambda state, count: random_words(int(state[0]), int(state[1]), count),
    "nonzero": _nonzero,
    "argmax": lambda x, axis: list(map(_position_of(True), _lanes(x, [axis]))),
    "argmin": lambda x, axis: list(map(_position_of(False), _lanes(x, [axis]))),
    "running_extreme": _running_extreme,
    "argsort": _argsort,
    "searchsorted": _searchsorted,
    "add_matmul_": _add_matmul,
    "cached_attention_": cached.definition,
    "recurrent_layer": recurrent.definition,
    "compressed_matmul": compressed.plain_matmul,
    "expand_rows": compressed.plain_expand_rows,
    "round_rows": int8_products.plain_round_rows,
    "int8_linear": int8_products.plain_linear,
    "add_int8_linear_": int8_products.plain_add_linear,
    "cross_entropy_gradient_": _cross_entropy_gradient,
    "grad_norm": lambda *grads: [math.hypot(*itertools.chain(*map(flat_list, grads)))],
    "adamw_step": _adamw_step,
}
