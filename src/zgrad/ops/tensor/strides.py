"""Ops that see a tensor's memory as one row of elements, whatever its shape."""

from collections.abc import Sequence
from math import prod

from zgrad.backends import storage
from zgrad.backends.recording import give_up
from zgrad.backends.storage import Shape
from zgrad.core.tape import record
from zgrad.core.tensor import Tensor, describe, move
from zgrad.ops.aliasing import as_view, untracked_alias
from zgrad.ops.checks import array_of
from zgrad.ops.shapes import Sizes, integers, new_shape, whole_number
from zgrad.ops.tensor.creation import zeros
from zgrad.ops.tensor.sequences import arange

Layout = tuple[Shape, Shape, int]  # sizes, strides and the offset, in elements


def end_of(sizes: Shape, strides: Shape, offset: int) -> int:
    """One past the place of the last element."""
    reach = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    return offset + reach + 1 if prod(sizes) else 0


def _may_overlap(sizes: Shape, strides: Shape, _offset: int) -> bool:
    reach = 0
    for stride, size in sorted(zip(strides, sizes, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def places_of(sizes: Shape, strides: Shape, offset: int) -> Tensor:
    places = arange(offset, offset + 1)
    for size, stride in zip(sizes, strides, strict=True):
        places = (places.unsqueeze(1) + arange(size) * stride).flatten()
    return places


def _as_strided_backward(grad: Tensor, source: Layout, result: Layout) -> Tensor:
    memory = grad.new_zeros(max(end_of(*source), end_of(*result)))
    places, sums = places_of(*source), memory.index_add(0, places_of(*result), grad.reshape(-1))
    found = sums.index_select(0, places)
    if _may_overlap(*source):  # elements at one place share its gradient
        counts = memory.index_add(0, places, grad.new_ones(len(places)))
        found = found / counts.index_select(0, places)
    return found.view(source[0])


def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A view of `input`'s memory with this size and these strides, which count elements.

    It starts `storage_offset` elements into the memory, or else where `input` does. As in `unfold`,
    a result that requires grad is a copy if the tape could not follow writes to it: if it may
    overlap itself, or lie outside of `input`.
    """
    op = "as_strided"
    array, sizes, strides = array_of(op, input), new_shape(op, (size,)), integers(op, (stride,))
    start, item = input.storage_offset(), array.itemsize
    offset = start if storage_offset is None else whole_number(op, "storage_offset", storage_offset)
    if len(sizes) != len(strides) or min((offset, *strides, *input.stride())) < 0:
        raise RuntimeError(
            f"{op}: expected a stride for each of {list(sizes)}, and nothing negative; got"
            f" {list(strides)} from {offset}, in a tensor of strides {list(input.stride())}"
        )
    if end_of(sizes, strides, offset) > (room := storage.storage_of(array).nbytes // item):
        raise RuntimeError(f"{op}: the view reaches past the memory's {room} elements")
    first = min(start, offset)
    source, wanted = (input.shape, input.stride(), start - first), (sizes, strides, offset - first)
    has_gaps = _may_overlap(*source) or end_of(*source) != input.numel()
    is_within = storage_offset is None and not has_gaps and end_of(*wanted) <= input.numel()
    if not is_within:
        give_up("calls as_strided on memory that may lie outside of its tensor")
    shift = (offset - start) * item if prod(sizes) else 0
    view = storage.restride(array, sizes, [step * item for step in strides], shift)
    result = record(op, view, _as_strided_backward, input, source, wanted)
    if is_within and not _may_overlap(*wanted):
        return as_view(result, input)
    return result.clone() if result.requires_grad else untracked_alias(result, input)


def resize_(self: Tensor, *sizes: Sizes) -> Tensor:
    """Take this shape in place, over the same memory if that is long enough.

    Otherwise the tensor moves to new memory, where its old values come first and zeros follow.
    """
    shape, array = new_shape("resize_", sizes), self._array
    if shape == self.shape:
        return self
    if self.requires_grad:
        raise RuntimeError(f"resize_: cannot resize {describe(self)}, which requires grad")
    give_up("resizes a tensor in place")
    room = storage.storage_of(array).nbytes // array.itemsize - self.storage_offset()
    memory = as_strided(self, (min(room, prod(shape)),), (1,))
    if len(memory) < prod(shape):
        old, memory = memory, zeros(prod(shape), dtype=self.dtype)
        memory[: len(old)] = old
        self._view = None
    move(self, memory.view(shape)._array)
    return self


def resize_as_(self: Tensor, other: Tensor) -> Tensor:
    """`resize_` to the shape of `other`."""
    return resize_(self, array_of("resize_as_", other).shape)
