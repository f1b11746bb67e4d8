"""Operations that every rank of a group takes part in.

They write into their tensors and are not recorded; `nn.functional` has differentiable ones. With
`async_op` they return a `Work` at once. `src` and `dst` are ranks of the world, whatever the group.
"""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from zgrad.core.tensor import Tensor, describe
from zgrad.distributed import transfer as transfers
from zgrad.distributed.channel import Channel
from zgrad.distributed.reduce_ops import ReduceOp, Reduction
from zgrad.distributed.transfer import Transfer, Work, as_bytes, pieces, signature, writable_array
from zgrad.distributed.world import ProcessGroup, channel_of, for_members
from zgrad.ops.checks import check_same_dtype

Group = ProcessGroup | None

_MAX_BROADCASTS = 64  # at a time, since each poll of MPI visits them all


@for_members
def barrier(group: Group = None, async_op: bool = False) -> Work | None:
    """Wait until every rank has got here."""
    transfer = begin("barrier", group)
    transfer.agree("", not async_op)
    return end(transfer, async_op)


@for_members
def broadcast(tensor: Tensor, src: int, group: Group = None, async_op: bool = False) -> Work | None:
    """Copy `src`'s tensor into every other rank's."""
    transfer = begin("broadcast", group)
    root = transfer.channel.place_of(transfer.op, "src", src)
    if root != transfer.channel.rank:
        writable_array(transfer.op, tensor)
    transfer.agree(f"{signature(transfer.op, tensor)}, src={src}", not async_op)
    _post_broadcast(transfer, tensor, root)
    return end(transfer, async_op)


@for_members
def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Replace each rank's tensor by the reduction of them all."""
    transfer = begin("all_reduce", group, tensor)
    reduction = Reduction(transfer, op, tensor)
    transfer.agree(f"{describe(tensor)}, {op.name}", not async_op)
    reduction.to_all(tensor)
    return end(transfer, async_op)


@for_members
def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Replace `dst`'s tensor by the reduction of every rank's. The others' stay as they are."""
    transfer = begin("reduce", group, tensor)
    root = transfer.channel.place_of(transfer.op, "dst", dst)
    reduction = Reduction(transfer, op, tensor)
    transfer.agree(f"{describe(tensor)}, dst={dst}, {op.name}", not async_op)
    reduction.to_one(tensor, tensor, root)
    return end(transfer, async_op)


@for_members
def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Copy rank i's `tensor` into every rank's `tensor_list[i]`. Their shapes may differ."""
    transfer = begin("all_gather", group, *tensor_list)
    transfer.agree(one_for_each(transfer, tensor_list, tensor), not async_op)
    _post_gather(transfer, tensor_list, tensor)
    return end(transfer, async_op)


@for_members
def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Join the ranks' inputs: (n, ...) -> (ranks * n, ...), or stacked as (ranks, n, ...)."""
    transfer = begin("all_gather_into_tensor", group, output_tensor)
    parts = _parts(transfer, output_tensor, input_tensor)
    transfer.agree(describe(input_tensor), not async_op)
    if output_tensor._array.nbytes > transfers.MAX_BYTES:
        _post_gather(transfer, parts, input_tensor)
    else:
        mine, whole = transfer.outgoing(input_tensor), transfer.incoming(output_tensor)
        if np.may_share_memory(mine, whole):
            mine = transfer.hold(mine.copy())
        request = transfer.channel.comm.Iallgather(as_bytes(mine), as_bytes(whole))
        transfer.add_collective(request, mine.nbytes)
    return end(transfer, async_op)


@for_members
def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Rank i's `output` gets the reduction of every rank's `input_list[i]`."""
    transfer = begin("reduce_scatter", group, output)
    reduction = Reduction(transfer, op, output)
    transfer.agree(f"{op.name}, {one_for_each(transfer, input_list, output)}", not async_op)
    _post_scatter(reduction, output, input_list)
    return end(transfer, async_op)


@for_members
def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """Give rank i part i of the reduction: (ranks * n, ...) or (ranks, n, ...) -> (n, ...)."""
    transfer = begin("reduce_scatter_tensor", group, output)
    reduction, parts = Reduction(transfer, op, output), _parts(transfer, input, output)
    transfer.agree(f"{describe(output)}, {op.name}", not async_op)
    if input.numel() * reduction.dtype.itemsize > transfers.MAX_BYTES:
        _post_scatter(reduction, output, parts)
    else:
        reduction.scattered(output, input)
    return end(transfer, async_op)


def broadcast_each(op: str, channel: Channel, tensors: Iterable[tuple[Tensor, int]]) -> None:
    """Broadcast each tensor from its place in the channel. The ranks have agreed on them."""
    remaining = iter(tensors)
    while some := list(itertools.islice(remaining, _MAX_BROADCASTS)):
        transfer = Transfer(op, channel)
        for tensor, root in some:
            _post_broadcast(transfer, tensor, root)
        transfer.wait()


def begin(op: str, group: Group, *written: Tensor) -> Transfer:
    transfer = Transfer(op, channel_of(op, group))
    for tensor in written:
        writable_array(op, tensor)
    return transfer


def end(transfer: Transfer, async_op: bool) -> Work | None:
    if async_op:
        return transfer
    transfer.wait()
    return None


def _post_broadcast(transfer: Transfer, tensor: Tensor, root: int) -> None:
    is_root = transfer.channel.rank == root
    vector = transfer.outgoing(tensor) if is_root else transfer.incoming(tensor)
    for piece in pieces(as_bytes(vector)):
        transfer.add_collective(transfer.channel.comm.Ibcast(piece, root), is_root * piece.nbytes)


def _post_gather(transfer: Transfer, parts: Sequence[Tensor], mine: Tensor) -> None:
    parts[transfer.channel.rank].detach().copy_(mine.detach())
    for root, part in enumerate(parts):
        _post_broadcast(transfer, part, root)


def _post_scatter(reduction: Reduction, output: Tensor, parts: Sequence[Tensor]) -> None:
    parts = [
        part.detach().clone() if np.may_share_memory(part._array, output._array) else part
        for part in parts
    ]
    for root, part in enumerate(parts):
        reduction.to_one(output, part, root)


def one_for_each(transfer: Transfer, tensors: Sequence[Tensor], mine: Tensor) -> str:
    """Check and describe a list of a tensor for each rank, where this rank's is like `mine`."""
    op, channel = transfer.op, transfer.channel
    if len(tensors) != channel.size:
        raise ValueError(f"{op}: expected a list of {channel.size} tensors, got {len(tensors)}")
    signatures = [signature(op, tensor) for tensor in tensors]
    if signatures[channel.rank] != signature(op, mine):
        raise RuntimeError(
            f"{op}: this rank's tensor is {describe(mine)}, but its place in the list has"
            f" {signatures[channel.rank]}"
        )
    check_same_dtype(op, *tensors)
    return ", ".join(signatures)


def _parts(transfer: Transfer, whole: Tensor, part: Tensor) -> Sequence[Tensor]:
    """A view of `whole` for each rank, shaped like `part`."""
    op, size = transfer.op, transfer.channel.size
    signatures = signature(op, whole), signature(op, part)
    check_same_dtype(op, whole, part)
    if whole.shape == (size, *part.shape):
        return whole.detach().unbind()
    if part.ndim and whole.shape == (size * len(part), *part.shape[1:]):
        return whole.detach().tensor_split(size)
    raise RuntimeError(f"{op}: {signatures[0]} is not {size} of {signatures[1]}, joined or stacked")
