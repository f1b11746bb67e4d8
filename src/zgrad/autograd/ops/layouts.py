"""Checking several operands at once, against the names of their dimensions."""

from zgrad.autograd.ops.checks import array_of
from zgrad.autograd.tensor import Tensor


def named_sizes(op: str, **operands: tuple[Tensor | None, str]) -> dict[str, int]:
    """Each name's size, given operands such as `key=(key, "batch length width")`.

    A name must have one size wherever it appears. An operand that is None is skipped.
    """
    sizes: dict[str, int] = {}
    for operand, (tensor, layout) in operands.items():
        if tensor is None:
            continue
        shape, names = array_of(op, tensor).shape, layout.split()
        expected = ", ".join(f"{name}={sizes[name]}" if name in sizes else name for name in names)
        if len(shape) != len(names) or any(
            sizes.setdefault(name, size) != size for name, size in zip(names, shape, strict=True)
        ):
            raise RuntimeError(f"{op}: {operand} must be ({expected}), got shape {list(shape)}")
    return sizes
