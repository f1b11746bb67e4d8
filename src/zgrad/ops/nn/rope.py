"""Rotary position embeddings."""

from zgrad.backends import kernels
from zgrad.backends.context import context
from zgrad.core.tape import record, recorded_parents
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import array_of, check_floats
from zgrad.ops.shapes import broadcasts_to
from zgrad.ops.tensor.joining import cat


def rope(input: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply rotary position embedding, which turns pairs of features through angles.

    Feature `i` is paired with feature `i + width / 2`, as in Llama. `nn.RotaryEmbedding` works out
    the usual angles for you.

    Args:
        input: Queries or keys of shape (..., length, width). The width must be even.
        cos: The cosines of the angles, which broadcast to (..., length, width / 2).
        sin: The sines of the angles, which broadcast in the same way.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> x = zgrad.tensor([[1.0, 2.0], [1.0, 2.0]])
        >>> angles = zgrad.tensor([[0.0], [zgrad.pi / 4]])  # position 1 turns by 45 degrees
        >>> F.rope(x, angles.cos(), angles.sin())
        tensor([[ 1.0000,  2.0000],
                [-0.7071,  2.1213]])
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
        return composed_rope(input, cos, sin)
    return _rotate(input, cos, sin, False)


def composed_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return cat([first * cos - second * sin, second * cos + first * sin], -1)


def partial_rope(input: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """Apply `rope` to the first `2 * pairs` features, and leave the others as they are.

    Args:
        input: Queries or keys of shape (..., length, width).
        cos: The cosines of the angles, which broadcast to (..., length, pairs).
        sin: The sines of the angles, in the shape of `cos`.
        interleaved: Whether neighbouring features form the pairs, as in GPT-J. Otherwise feature
            `i` is paired with feature `i + pairs`.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> cos, sin = zgrad.zeros(1, 1), zgrad.ones(1, 1)  # a quarter turn of one pair
        >>> F.partial_rope(zgrad.tensor([[1.0, 2.0, 3.0, 4.0]]), cos, sin)
        tensor([[-2.,  1.,  3.,  4.]])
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
