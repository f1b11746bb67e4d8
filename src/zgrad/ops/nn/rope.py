"""Rotary position embeddings."""

from zgrad.backends import kernels
from zgrad.backends.context import context
from zgrad.core.tape import record, recorded_parents
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import array_of, check_floats
from zgrad.ops.shapes import broadcasts_to
from zgrad.ops.tensor.joining import cat


def rope(input: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary embedding: turn each pair `(input[..., i], input[..., i + width / 2])` by an angle.

    `input` is (..., length, width). `cos` and `sin` broadcast to (..., length, width / 2).
    """
    check_floats("rope", input, None if context.autocast else cos)  # there, the angles stay wide
    check_floats("rope", cos, sin)
    *batch, width = input._array.shape or (1,)
    pairs = (*batch, width // 2)
    if width % 2 or not all(broadcasts_to(table._array.shape, pairs) for table in (cos, sin)):
        raise RuntimeError(
            f"rope: shape {list(input.shape)} needs an even width, and cos and sin that broadcast"
            f" to {list(pairs)}; got {list(cos.shape)} and {list(sin.shape)}"
        )
    if recorded_parents((cos, sin)):  # learned angles, for which the kernel has no gradient
        first, second = input.chunk(2, -1)
        return cat([first * cos - second * sin, second * cos + first * sin], -1)
    return _rotate(input, cos, sin, False)


def partial_rope(input: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """`rope` of the first `2 * pairs` features, for `cos` and `sin` of (..., length, pairs).

    With `interleaved`, neighbouring features form the pairs, as in GPT-J.
    """
    check_floats("partial_rope", input, None if context.autocast else cos)
    check_floats("partial_rope", cos, sin)
    *batch, width = input._array.shape or (0,)
    angles = array_of("partial_rope", cos).shape
    pairs = angles[-1] if angles else 0
    fit = array_of("partial_rope", sin).shape == angles and broadcasts_to(angles, (*batch, pairs))
    if not (fit and 0 < 2 * pairs <= width):
        raise RuntimeError(
            f"partial_rope: shape {list(input.shape)} needs cos and sin of one shape, which"
            f" broadcasts to it with at most half its width; got {list(cos.shape)} and"
            f" {list(sin.shape)}"
        )
    turning, rest = input.split([2 * pairs, width - 2 * pairs], -1)
    if interleaved:
        halves = turning.unflatten(-1, (pairs, 2)).mT.flatten(-2)
        turned = rope(halves, cos, sin).unflatten(-1, (2, pairs)).mT.flatten(-2)
    else:
        turned = rope(turning, cos, sin)
    return cat([turned, rest], -1)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, back: bool) -> Tensor:
    result = (kernels.rope_backward if back else kernels.rope)(x._array, cos._array, sin._array)
    return record("rope", result, _rotate, x, cos, sin, not back)
