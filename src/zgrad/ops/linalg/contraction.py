"""Sums of products over any dimensions. Each contraction of a pair is one batched matmul."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from zgrad.backends import dtypes
from zgrad.backends.context import context
from zgrad.core.tensor import Tensor
from zgrad.ops.autocasting import autocast_low, lowered
from zgrad.ops.checks import array_of, check_same_dtype
from zgrad.ops.shapes import wrap_dims
from zgrad.ops.tensor.diagonals import diagonal

DimPairs = Sequence[Sequence[int]]
Label = str | int  # a letter; or, below zero, a dimension of the ellipsis counted from its end

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


def _contract(op: str, a: Tensor, b: Tensor, contracting: DimPairs, batch: DimPairs) -> Tensor:
    if len(contracting) != 2 or len(batch) != 2:
        raise RuntimeError(f"{op}: expected dims for two tensors, got {contracting} and {batch}")
    groups = []  # for each operand, its batch, free and contracting dimensions
    for x, shared, summed in zip((a, b), batch, contracting, strict=True):
        used = wrap_dims(op, [*shared, *summed], x.ndim)
        free = tuple(dim for dim in range(x.ndim) if dim not in used)
        groups.append((used[: len(shared)], free, used[len(shared) :]))
    left, right = (
        [[x.size(dim) for dim in dims] for dims in group]
        for x, group in zip((a, b), groups, strict=True)
    )
    if left[::2] != right[::2] or len(left[0] + left[2]) != len(batch[0]) + len(contracting[0]):
        raise RuntimeError(
            f"{op}: cannot contract shapes {list(a.shape)} and {list(b.shape)} over dims"
            f" {list(contracting)}" + (f" with batch dims {list(batch)}" if any(batch) else "")
        )
    rows, columns = (
        x.permute([*itertools.chain(*group)]).reshape([prod(part) for part in sizes])
        for x, group, sizes in zip((a, b), groups, (left, right), strict=True)
    )
    if not left[2]:
        product = rows * columns.mT
    else:
        product = rows @ columns.mT if left[0] else rows.squeeze(0) @ columns.squeeze(0).mT
    return product.reshape([*left[0], *left[1], *right[1]])


@autocast_low
def dot_general(
    input: Tensor, other: Tensor, contracting: DimPairs, batch: DimPairs = ((), ())
) -> Tensor:
    """Multiply two tensors and sum over pairs of their dimensions. This is XLA's DotGeneral.

    Args:
        input: A tensor of any shape.
        other: A tensor of the same dtype.
        contracting: The dimensions to sum over, as a list for `input` and a list for `other`.
            Paired dimensions must have the same size.
        batch: The dimensions that are paired but kept, as two lists of the same kind.

    Returns:
        A tensor with the batch dimensions, then the rest of `input`'s, and then the rest of
        `other`'s.

    Example:
        >>> a, b = zgrad.ones(5, 2, 3), zgrad.ones(5, 4, 3)
        >>> result = zgrad.primitives.dot_general(a, b, contracting=([2], [2]), batch=([0], [0]))
        >>> result.shape, result[0, 0, 0]
        (zgrad.Size([5, 2, 4]), tensor(3.))
    """
    check_same_dtype("dot_general", input, other)
    return _contract("dot_general", input, other, contracting, batch)


def tensordot(a: Tensor, b: Tensor, dims: int | DimPairs | Tensor = 2) -> Tensor:
    """Sum products over `a`'s last and `b`'s first `dims` dimensions, or over two lists of them."""
    if context.autocast:
        a, b = lowered((a, b))
    check_same_dtype("tensordot", a, b)
    chosen: Any = dims.tolist() if isinstance(dims, Tensor) else dims
    if isinstance(chosen, int):
        if not 0 <= chosen <= min(a.ndim, b.ndim):
            raise RuntimeError(
                f"tensordot: shapes {list(a.shape)} and {list(b.shape)} have no {chosen} dims"
            )
        chosen = [*range(-chosen, 0)], [*range(chosen)]
    return _contract("tensordot", a, b, chosen, ((), ()))


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[Label]


def _equation_and_operands(args: Sequence[Any]) -> tuple[str, Sequence[Tensor]]:
    if len(args) < 2:
        raise ValueError("einsum: expected an equation and at least one operand")
    if isinstance(args[0], str):
        listed = len(args) == 2 and isinstance(args[1], list | tuple)
        return args[0].replace(" ", ""), args[1] if listed else args[1:]

    def spelled(sublist: Any) -> str:
        if not isinstance(sublist, list | tuple) or not set(sublist) <= {..., *range(52)}:
            raise ValueError(f"einsum: expected a list of labels from 0 to 51, got {sublist!r}")
        return "".join("..." if label is ... else _LETTERS[label] for label in sublist)

    output = f"->{spelled(args[-1])}" if len(args) % 2 else ""
    return ",".join(map(spelled, args[1::2])) + output, args[:-1:2]


def _labels(term: str, spare: int) -> list[Label]:
    before, ellipsis, after = term.partition("...")
    return [*before, *(range(-spare, 0) if ellipsis else ()), *after]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[_Term], list[Label]]:
    """The operands with a label for each dimension, and the result's labels."""
    shapes = [list(array_of("einsum", operand).shape) for operand in operands]
    misfit = RuntimeError(f"einsum: {equation!r} does not fit operands of shapes {shapes}")
    if not re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", equation):
        raise RuntimeError(f"einsum: {equation!r} is not an equation such as 'ij,jk->ik'")
    inputs, arrow, output = equation.partition("->")
    if inputs.count(",") != len(operands) - 1:
        raise misfit
    terms, sizes = [], dict[Label, int]()
    for text, operand in zip(inputs.split(","), operands, strict=True):
        labels = _labels(text, operand.ndim - len(text.replace("...", "")))
        own = dict(zip(labels, operand.shape, strict=False))
        if [own.get(label) for label in labels] != list(operand.shape):
            raise misfit
        for label, size in own.items():
            if size != 1 and sizes.setdefault(label, size) != size:
                raise misfit
        terms.append(_Term(operand, labels))
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        once = (label for label, count in counts.items() if isinstance(label, str) and count == 1)
        output = "..." + "".join(sorted(once))
    wanted = _labels(output, sum(isinstance(label, int) for label in counts))
    if len(set(wanted)) != len(wanted) or not set(wanted) <= set(counts):
        raise RuntimeError(f"einsum: {equation!r} has a repeated or unknown label in its result")
    return terms, wanted


def _without_repeats(term: _Term) -> _Term:
    tensor, labels = term
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            dims = [dim for dim, other in enumerate(labels) if other == label][:2]
            tensor = diagonal(tensor, 0, *dims)
            labels = [other for dim, other in enumerate(labels) if dim not in dims] + [label]
    return _Term(tensor, labels)


def _summed(term: _Term, kept: set[Label]) -> _Term:
    dims = [dim for dim, label in enumerate(term.labels) if label not in kept]
    tensor = term.tensor.sum(dims, dtype=term.tensor.dtype) if dims else term.tensor
    return _Term(tensor, [label for label in term.labels if label in kept])


def _is_one(size: int) -> bool:
    return size == 1  # a function, so that an export can answer for a dynamic size


def _without_broadcast(term: _Term, other: _Term) -> _Term:
    """Drop each dimension of size 1 that broadcasts against `other`."""
    theirs = dict(zip(other.labels, other.tensor.shape, strict=True))
    sizes = enumerate(zip(term.labels, term.tensor.shape, strict=True))
    dims = [dim for dim, (label, n) in sizes if _is_one(n) and not _is_one(theirs.get(label, 1))]
    labels = [label for dim, label in enumerate(term.labels) if dim not in dims]
    return _Term(term.tensor.squeeze(dims), labels) if dims else term


def _merged(a: _Term, b: _Term, needed: set[Label]) -> _Term:
    a, b = _without_broadcast(a, b), _without_broadcast(b, a)
    a, b = _summed(a, needed | set(b.labels)), _summed(b, needed | set(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    batch = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    pairs = ([[*map(x.labels.index, labels)] for x in (a, b)] for labels in (summed, batch))
    free = [label for label in a.labels + b.labels if label not in shared]
    return _Term(_contract("einsum", a.tensor, b.tensor, *pairs), batch + free)


def _merge_cheapest_pair(terms: list[_Term], wanted: list[Label]) -> list[_Term]:
    """The cheapest is the pair with the smallest result."""
    plans = []
    for i, j in itertools.combinations(range(len(terms)), 2):
        rest = [term for k, term in enumerate(terms) if k not in (i, j)]
        needed = set(wanted).union(*(term.labels for term in rest))
        sizes = {
            label: size
            for term in (terms[i], terms[j])
            for label, size in zip(term.labels, term.tensor.shape, strict=True)
            if size != 1 and label in needed
        }
        plans.append((prod(sizes.values()), terms[i], terms[j], needed, rest))
    _, a, b, needed, rest = min(plans, key=lambda plan: plan[0])
    return [_merged(a, b, needed), *rest]


def einsum(*args: Any) -> Tensor:
    """Compute a sum of products that is written in Einstein's notation.

    Each letter names a dimension, and those that the result lacks are summed over. Dimensions of
    size 1 broadcast, `...` stands for any others, and mixed dtypes are promoted.

    Args:
        *args: An equation such as "bij,bjk->bik", and then a tensor for each of its terms. Or else
            each tensor followed by a list of numbers for its dimensions, and last such a list for
            the result.

    Returns:
        A tensor with the dimensions that follow the arrow.

    Example:
        >>> x = zgrad.tensor([[1.0, 2.0], [3.0, 4.0]])
        >>> zgrad.einsum("ij,ij->i", x, x)
        tensor([ 5., 25.])
        >>> zgrad.einsum(x, [0, 1], [1])
        tensor([4., 6.])
    """
    terms, wanted = _parse(*_equation_and_operands(args))
    dtype = functools.reduce(dtypes.promote_types, (term.tensor.dtype for term in terms))
    if len(terms) == 1 and len(set(terms[0].labels)) > len(wanted):
        dtype = dtypes.int64 if dtype._numpy.kind in "bui" else dtype  # as for `sum`
    # A step on the way may leave float16's range although the result does not.
    is_narrow = dtype is dtypes.float16 and len(terms) > 1 and not context.autocast
    working = dtypes.float32 if is_narrow else dtype
    terms = [_without_repeats(_Term(tensor.to(working), labels)) for tensor, labels in terms]
    while len(terms) > 1:
        terms = _merge_cheapest_pair(terms, wanted)
    result, labels = _summed(terms[0], set(wanted))
    result = result if working is dtype else result.to(dtype)
    return result.permute([labels.index(label) for label in wanted])
