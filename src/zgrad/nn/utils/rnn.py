"""Batches of sequences of different lengths, for the recurrent layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from zgrad.backends.dtypes import int64
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import array_of, check_choice, check_same_dtype
from zgrad.ops.tensor.creation import as_tensor, tensor
from zgrad.ops.tensor.joining import cat, stack

__all__ = [
    "PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence",
    "pad_sequence", "unpack_sequence", "unpad_sequence",
]  # fmt: skip


class PackedSequence(NamedTuple):
    """Every sequence's first step, then every second step, and so on, the longest first."""

    data: Tensor  # (all steps, ...)
    batch_sizes: Tensor  # (steps of the longest): how many sequences have each step
    sorted_indices: Tensor | None = None  # each sequence's place in the batch, if it has moved
    unsorted_indices: Tensor | None = None  # the inverse of that

    def to(self, *args: Any, **kwargs: Any) -> "PackedSequence":
        """The same sequences, with `Tensor.to` applied to their data."""
        return self._replace(data=self.data.to(*args, **kwargs))


def checked_batch_sizes(op: str, sequence: PackedSequence) -> list[int]:
    sizes: list[int] = sequence.batch_sizes.tolist()
    rows = array_of(op, sequence.data).shape[:1]
    if not sizes or sizes != sorted(sizes, reverse=True) or sizes[-1] < 1 or rows != (sum(sizes),):
        raise RuntimeError(
            f"{op}: batch_sizes must be positive, never rise, and sum to the rows of shape"
            f" {list(sequence.data.shape)}; got {sizes}"
        )
    if (sequence.sorted_indices is None) != (sequence.unsorted_indices is None):
        raise RuntimeError(f"{op}: needs both sorted_indices and unsorted_indices, or neither")
    return sizes


def _places(batch_sizes: Sequence[int], order: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The step and the sequence of each packed row."""
    steps = [step for step, size in enumerate(batch_sizes) for _ in range(size)]
    return tensor(steps), tensor([item for size in batch_sizes for item in order[:size]])


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Pack (steps, batch, ...). With `enforce_sorted`, the longest must already be first."""
    op, counts = "pack_padded_sequence", as_tensor(lengths, dtype=int64).flatten().tolist()
    shape = array_of(op, input).shape
    x = input.transpose(0, 1) if batch_first and len(shape) > 1 else input
    has_one_each = bool(counts) and x.shape[1:2] == (len(counts),)
    if not (has_one_each and 1 <= min(counts) <= max(counts) <= len(x)):
        raise RuntimeError(
            f"{op}: expected a length of at least 1 for each sequence of shape {list(shape)}, and"
            f" none beyond its steps; got {counts}"
        )
    order = sorted(range(len(counts)), key=lambda item: -counts[item])
    if enforce_sorted and order != sorted(order):
        raise RuntimeError(f"{op}: lengths {counts} must not rise, unless enforce_sorted=False")
    sizes = [sum(count > step for count in counts) for step in range(max(counts))]
    data = x[_places(sizes, order)]
    if enforce_sorted:
        return PackedSequence(data, tensor(sizes))
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return PackedSequence(data, tensor(sizes), tensor(order), tensor(inverse))


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """(steps, batch, ...) in the batch's first order, and each sequence's length."""
    op, data = "pad_packed_sequence", sequence.data
    sizes = checked_batch_sizes(op, sequence)
    if total_length is not None and total_length < len(sizes):
        raise ValueError(f"{op}: total_length {total_length} is less than the {len(sizes)} steps")
    order = range(sizes[0]) if sequence.sorted_indices is None else sequence.sorted_indices.tolist()
    padded = data.new_full((total_length or len(sizes), sizes[0], *data.shape[1:]), padding_value)
    padded[_places(sizes, order)] = data
    lengths = {item: sum(size > rank for size in sizes) for rank, item in enumerate(order)}
    padded = padded.transpose(0, 1) if batch_first else padded
    return padded, tensor([lengths[item] for item in sorted(lengths)])


def pad_sequence(
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences of different lengths into one batch, by padding the shorter ones.

    Args:
        sequences: Tensors of shape (length, ...), which differ only in their length.
        batch_first: Whether the result has the batch before the length.
        padding_value: The number to pad with.
        padding_side: "right" pads after each sequence, and "left" pads before it.

    Returns:
        A tensor of shape (longest, batch, ...), or (batch, longest, ...) with `batch_first`.

    Example:
        >>> sequences = [zgrad.tensor([1, 2, 3]), zgrad.tensor([4])]
        >>> nn.utils.rnn.pad_sequence(sequences, batch_first=True)
        tensor([[1, 2, 3],
                [4, 0, 0]])
    """
    op, sequences = "pad_sequence", list(sequences)
    check_choice(op, "padding_side", padding_side, ("left", "right"))
    shapes = [list(array_of(op, item).shape) for item in sequences]
    if not shapes or any(not shape or shape[1:] != shapes[0][1:] for shape in shapes):
        raise RuntimeError(f"{op}: expected sequences that differ only in length, got {shapes}")
    check_same_dtype(op, *sequences)
    steps, padded = max(map(len, sequences)), []
    for item in sequences:
        filler = item.new_full((steps - len(item), *item.shape[1:]), padding_value)
        padded.append(cat([item, filler] if padding_side == "right" else [filler, item]))
    return stack(padded, 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    """The inverse of `pad_sequence` on the right."""
    items = padded_sequences.unbind(0 if batch_first else 1)
    return [item[:length] for item, length in zip(items, lengths.tolist(), strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack sequences (length, ...)."""
    lengths = [len(item) for item in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The inverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
