"""Collectives in which each pair of ranks exchanges a tensor of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zgrad.core.tensor import Tensor
from zgrad.distributed import transfer as transfers
from zgrad.distributed.channel import mpi
from zgrad.distributed.collectives import Group, begin, end, one_for_each
from zgrad.distributed.messages import layout_of
from zgrad.distributed.transfer import Transfer, Work, fresh_copy, label, signature, text_of
from zgrad.distributed.world import for_members


@for_members
def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int = 0,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Copy rank i's `tensor` into `gather_list[i]`, which only `dst` gives."""
    transfer = begin("gather", group, *(gather_list or ()))
    root, parts = _rooted(transfer, "dst", dst, gather_list, tensor)
    transfer.agree(f"{signature(transfer.op, tensor)}, dst={dst}", not async_op)
    _post(transfer, {root: tensor}, parts)
    return end(transfer, async_op)


@for_members
def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int = 0,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Copy `scatter_list[i]`, which only `src` gives, into rank i's `tensor`."""
    transfer = begin("scatter", group, tensor)
    root, parts = _rooted(transfer, "src", src, scatter_list, tensor)
    transfer.agree(f"{signature(transfer.op, tensor)}, src={src}", not async_op)
    _post(transfer, parts, {root: tensor})
    return end(transfer, async_op)


@for_members
def all_to_all(
    output_tensor_list: Sequence[Tensor],
    input_tensor_list: Sequence[Tensor],
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Copy rank i's `input_tensor_list[j]` into rank j's `output_tensor_list[i]`."""
    transfer = begin("all_to_all", group, *output_tensor_list)
    return _all_to_all(transfer, output_tensor_list, input_tensor_list, async_op)


@for_members
def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """`all_to_all` of two tensors that are split along their first dimension, evenly by default."""
    transfer = begin("all_to_all_single", group, output)

    def split(whole: Tensor, sizes: Sequence[int] | None) -> Sequence[Tensor]:
        ranks = transfer.channel.size
        if not sizes and len(whole) % ranks:
            raise ValueError(f"{transfer.op}: {len(whole)} rows do not divide among {ranks} ranks")
        return whole.detach().split(list(sizes or [len(whole) // ranks] * ranks))

    outputs, inputs = split(output, output_split_sizes), split(input, input_split_sizes)
    return _all_to_all(transfer, outputs, inputs, async_op)


def _all_to_all(
    transfer: Transfer, outputs: Sequence[Tensor], inputs: Sequence[Tensor], async_op: bool
) -> Work | None:
    if len(inputs) != (size := transfer.channel.size):
        raise ValueError(f"{transfer.op}: expected a list of {size} tensors, got {len(inputs)}")
    one_for_each(transfer, outputs, inputs[transfer.channel.rank])
    transfer.agree(outputs[0].dtype._name, not async_op)
    _post(transfer, dict(enumerate(inputs)), dict(enumerate(outputs)))
    return end(transfer, async_op)


def _rooted(
    transfer: Transfer, name: str, rank: int, parts: Sequence[Tensor] | None, mine: Tensor
) -> tuple[int, dict[int, Tensor]]:
    """The root's place, and its tensor for each rank, all of which are like `mine`."""
    op = transfer.op
    root = transfer.channel.place_of(op, name, rank)
    if bool(parts) != (root == transfer.channel.rank):
        raise ValueError(f"{op}: rank {rank} must give a list of tensors, and no other rank may")
    if parts:
        one_for_each(transfer, parts, mine)
        if len({part.shape for part in parts}) > 1:
            raise RuntimeError(f"{op}: expected tensors of one shape")
    return root, dict(enumerate(parts or ()))


def _post(transfer: Transfer, sent: Mapping[int, Tensor], received: Mapping[int, Tensor]) -> None:
    """Each tensor travels with its dtype and shape, for its receiver to check."""
    op, size = transfer.op, transfer.channel.size
    headings = transfer.hold(np.zeros((size, transfers.LABEL_BYTES), np.uint8))
    outgoing, incoming, sent_bytes = {}, {}, 0
    for place, tensor in sent.items():
        overlaps = any(np.may_share_memory(tensor._array, x._array) for x in received.values())
        vector = transfer.outgoing(fresh_copy(op, tensor) if overlaps else tensor)
        outgoing[place] = layout_of(transfer.hold(label(signature(op, tensor))), vector)
        sent_bytes += vector.nbytes
    for place, tensor in received.items():
        incoming[place] = layout_of(headings[place], transfer.incoming(tensor))

    def check() -> None:
        for place, tensor in received.items():
            if (headings[place] != label(signature(op, tensor))).any():
                raise RuntimeError(
                    f"{op}: expected {signature(op, tensor)} from rank"
                    f" {transfer.channel.ranks[place]}, got {text_of(headings[place])}"
                )

    def message(layouts: Mapping[int, Any]) -> list[Any]:
        counts = [int(place in layouts) for place in range(size)]
        return [mpi().BOTTOM, counts, [0] * size, [layouts.get(i, mpi().BYTE) for i in range(size)]]

    transfer.afterwards.insert(0, check)
    request = transfer.channel.comm.Ialltoallw(message(outgoing), message(incoming))
    transfer.add_collective(request, sent_bytes)
    transfer.afterwards += [layout.Free for layout in (*outgoing.values(), *incoming.values())]
