"""Collectives and messages, against NumPy."""

import gc
import itertools
import math
from datetime import timedelta
from unittest import mock

import numpy as np
import pytest

import zgrad
from helpers import assert_close, values
from zgrad import distributed as dist
from zgrad.backends import dtypes
from zgrad.distributed import ReduceOp, transfer

FOLDS = {
    ReduceOp.SUM: np.sum,
    ReduceOp.AVG: np.mean,
    ReduceOp.PRODUCT: np.prod,
    ReduceOp.MIN: np.min,
    ReduceOp.MAX: np.max,
    ReduceOp.BAND: lambda x, axis: np.bitwise_and.reduce(x.astype(int), axis),
    ReduceOp.BOR: lambda x, axis: np.bitwise_or.reduce(x.astype(int), axis),
    ReduceOp.BXOR: lambda x, axis: np.bitwise_xor.reduce(x.astype(int), axis),
}


def operators(dtype):
    if dtype.is_complex:
        return ReduceOp.SUM, ReduceOp.AVG, ReduceOp.PRODUCT
    if dtype.is_floating_point:
        return ReduceOp.SUM, ReduceOp.AVG, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX
    return [op for op in ReduceOp if op is not ReduceOp.AVG]


def drawn(dtype, *shape):
    """Small whole numbers, the same on every rank."""
    lowest, limit = -4 if dtype.is_signed else 0, 2 if dtype is zgrad.bool else 5
    real, imaginary = np.random.default_rng(shape).integers(lowest, limit, (2, *shape))
    return real + 1j * imaginary if dtype.is_complex else real


def made(array, dtype, strided):
    tensor = zgrad.tensor(array).to(dtype)
    return tensor.mT.contiguous().mT if strided else tensor


def assert_holds(tensor, array, context):
    np.testing.assert_allclose(
        values(tensor), values(zgrad.tensor(array).to(tensor.dtype)), 2e-7, err_msg=str(context)
    )


def compare_reductions(rank, size, dtype, op, strided):
    inputs = drawn(dtype, size, size, 3, 2)
    expected, context = FOLDS[op](inputs, 0), (dtype, op, strided)

    def mine():
        return made(inputs[rank], dtype, strided)

    dist.all_reduce(tensor := mine(), op)
    assert_holds(tensor, expected, context)
    dist.reduce(tensor := mine(), 1, op)
    assert_holds(tensor, expected if rank == 1 else inputs[rank], context)
    dist.reduce_scatter_tensor(tensor := mine()[0], mine().flatten(0, 1), op)
    assert_holds(tensor, expected[rank], context)
    dist.reduce_scatter(tensor := mine()[0], list(mine()), op)
    assert_holds(tensor, expected[rank], context)


def compare_movements(rank, size, dtype, strided):
    inputs, context = drawn(dtype, size, 3, 2), (dtype, strided)

    def blank(*shape):
        return made(np.ones(shape), dtype, strided)

    mine = made(inputs[rank], dtype, strided)
    dist.all_gather_into_tensor(stacked := blank(size, 3, 2), mine)
    assert_holds(stacked, inputs, context)
    dist.all_gather_into_tensor(joined := blank(size * 3, 2), mine)
    assert_holds(joined, inputs.reshape(-1, 2), context)
    dist.all_gather(ragged := [blank(i, 2) for i in range(size)], mine[:rank])
    for i, part in enumerate(ragged):
        assert_holds(part, inputs[i, :i], context)
    sent = dist.isend(mine, (rank + 1) % size)
    dist.irecv(received := blank(3, 2), (rank - 1) % size).wait()
    sent.wait()
    assert_holds(received, inputs[rank - 1], context)
    dist.broadcast(mine, size - 1)
    assert_holds(mine, inputs[-1], context)


def check_every_dtype_and_operator(rank, size):
    for dtype in dtypes.ALL:
        for op, strided in zip(operators(dtype), itertools.cycle([True, False])):
            compare_reductions(rank, size, dtype, op, strided)
        for strided in (False, True):
            compare_movements(rank, size, dtype, strided)


def check_tensors_too_large_for_one_call(rank, size):
    with mock.patch.object(transfer, "MAX_BYTES", 16):
        for dtype, strided in (zgrad.float32, False), (zgrad.bfloat16, True):
            compare_reductions(rank, size, dtype, ReduceOp.AVG, strided)
            compare_movements(rank, size, dtype, strided)


def check_extreme_values(rank, size):
    for op, holder in itertools.product((ReduceOp.MIN, ReduceOp.MAX), range(size)):
        dist.all_reduce(tensor := zgrad.tensor(math.nan if rank == holder else 1.0), op)
        assert tensor.isnan()
    dist.all_reduce(tensor := zgrad.tensor([200 if rank else 1], dtype=zgrad.uint8), ReduceOp.MAX)
    assert tensor.item() == 200
    dist.all_reduce(tensor := zgrad.tensor(2**60 + rank))
    assert tensor.item() == size * 2**60 + sum(range(size))
    # Added in their own dtype, these would overflow, and the ones would be lost.
    dist.all_reduce(tensor := zgrad.tensor(60000.0).half(), ReduceOp.AVG)
    assert tensor.item() == 60000
    dist.all_reduce(tensor := zgrad.tensor(1.0 if rank else 256.0).bfloat16())
    assert tensor.item() == (258 if size == 3 else 256)
    dist.all_reduce(zgrad.zeros(0, 3))


def check_an_input_may_lie_in_the_output(rank, size):
    whole = zgrad.full((size, 2), rank + 1.0)
    dist.all_gather_into_tensor(whole, whole[rank])
    assert whole.tolist() == [[i + 1, i + 1] for i in range(size)]
    dist.reduce_scatter_tensor(whole[rank], whole)
    assert whole[rank].tolist() == [size * (rank + 1)] * 2
    parts = list(zgrad.arange(1.0, size + 1))
    dist.reduce_scatter(parts[0], parts)
    assert parts[0].item() == size * (rank + 1)


def check_received_data_counts_as_a_write(rank, size):
    def pass_on(tensor):
        sent = dist.isend(zgrad.ones(size), (rank + 1) % size)
        dist.recv(tensor)
        sent.wait()

    writes = (
        dist.all_reduce,
        lambda tensor: dist.all_gather_into_tensor(tensor, zgrad.ones(1)),
        lambda tensor: dist.reduce_scatter_tensor(tensor, zgrad.ones(size, size)),
        pass_on,
    )
    for write in writes:
        weight = zgrad.ones(size, requires_grad=True)
        loss = (weight * weight).sum()
        write(weight)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def check_asynchronous_work(rank, size):
    tensors = [zgrad.full((100_000,), float(rank + i)) for i in range(3)]
    if rank == 0:  # it can go on only if starting the work does not wait for the others
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
        assert not works[0].is_completed()
        with pytest.raises(RuntimeError, match="all_reduce: timed out"):
            works[0].wait(timedelta(milliseconds=5))
        for other in range(1, size):
            dist.send(zgrad.zeros(1), other)
    else:
        dist.recv(zgrad.zeros(1), 0)
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    assert all(work.wait() and work.is_completed() for work in reversed(works))
    for i, tensor in enumerate(tensors):
        assert (tensor == sum(range(size)) + size * i).all()
    assert dist.barrier(async_op=True).wait()
    assert dist.all_reduce(tensors[0]) is None


def check_dropped_work_keeps_its_memory(rank, size):
    if rank == 0:
        dist.isend(zgrad.full((100_000,), 7.0), 1)
        gc.collect()
        zgrad.zeros(100_000)
    dist.barrier()
    if rank == 1:
        dist.recv(tensor := zgrad.empty(100_000), 0)
        assert (tensor == 7).all()


def check_tags_and_any_sender(rank, size):
    if rank:
        for work in [dist.isend(zgrad.tensor(10 * rank + tag), 0, tag=tag) for tag in (0, 1)]:
            work.wait()
        return
    for tag in (1, 0):
        senders = set()
        for _ in range(1, size):
            senders.add(sender := dist.recv(tensor := zgrad.tensor(0), tag=tag))
            assert tensor.item() == 10 * sender + tag
        assert senders == set(range(1, size))


def check_groups(rank, size):
    members = [size - 2, size - 1]
    pair, alone = dist.new_group(members[::-1]), dist.new_group([0])
    tensor = zgrad.tensor([rank + 1.0])
    assert dist.get_rank(alone) == (0 if rank == 0 else -1)
    if rank not in members:
        with pytest.warns(UserWarning, match="all_reduce: this rank is not in the group"):
            dist.all_reduce(tensor, group=pair)
        assert (tensor.item(), dist.get_world_size(pair)) == (rank + 1, -1)
        return
    assert (dist.get_rank(pair), dist.get_world_size(pair)) == (members.index(rank), 2)
    assert dist.get_process_group_ranks(pair) == members
    dist.broadcast(tensor, size - 1, pair)
    dist.all_reduce(tensor, group=pair)
    assert_close(tensor, [2 * size])
    if rank == size - 1:
        dist.send(tensor, size - 2, pair)
    else:
        assert dist.recv(tensor, group=pair) == size - 1
    dist.destroy_process_group(pair)
    with pytest.raises(RuntimeError, match="barrier: the process group has been destroyed"):
        dist.barrier(pair)


def check_disagreement_is_an_error(rank, size):
    with pytest.raises(RuntimeError, match=r"rank 0 .*float32 \[2, 3\].* rank 1 .*\[3, 2\]"):
        dist.all_reduce(zgrad.zeros((3, 2) if rank else (2, 3)))
    with pytest.raises(RuntimeError, match=r"broadcast\(int32 \[1\].*broadcast\(float32 \[1\]"):
        dist.broadcast(zgrad.zeros(1, dtype=zgrad.float32 if rank else zgrad.int32), 0)
    with pytest.raises(RuntimeError, match=r"src=0.*src=1"):
        dist.broadcast(zgrad.zeros(1), rank)
    with pytest.raises(RuntimeError, match=r"called all_reduce.*called barrier"):
        dist.barrier() if rank else dist.all_reduce(zgrad.zeros(1))
    with pytest.raises(RuntimeError, match="the ranks disagree"):
        dist.all_reduce(zgrad.zeros((3, 2) if rank else (2, 3)), async_op=True).wait()
    with pytest.raises(RuntimeError, match=r"new_group\(\[0\]\).*new_group\(\[1\]\)"):
        dist.new_group([rank])
    for sent, expected in (2, 3), (3, 2), (100_001, 100_000):
        if rank == 0:
            dist.send(zgrad.zeros(sent), 1)
        elif rank == 1:
            with pytest.raises(RuntimeError, match=rf"expected float32 \[{expected}\], but rank 0"):
                dist.recv(zgrad.zeros(expected), 0)


def check_bad_arguments(rank, size):
    one, other = zgrad.zeros(1), (rank + 1) % size
    mistakes = {
        "all_reduce: expected a tensor": lambda: dist.all_reduce([1]),
        "op must be a ReduceOp": lambda: dist.all_reduce(one, "sum"),
        "AVG is not defined for int64": lambda: dist.all_reduce(one.long(), ReduceOp.AVG),
        "BOR is not defined for float32": lambda: dist.all_reduce(one, ReduceOp.BOR),
        "share memory": lambda: dist.all_reduce(one.expand(3)),
        "cannot send a sparse tensor": lambda: dist.all_reduce(one.to_sparse()),
        "src must be one of the ranks": lambda: dist.broadcast(one, size),
        f"a list of {size} tensors, got 1": lambda: dist.all_gather([one], one),
        "its place in the list": lambda: dist.all_gather([zgrad.zeros(2)] * size, one),
        "joined or stacked": lambda: dist.all_gather_into_tensor(zgrad.zeros(size + 1), one),
        "this rank itself": lambda: dist.send(one, rank),
        "tag must be from 0": lambda: dist.send(one, other, tag=-1),
        "expected distinct ranks": lambda: dist.new_group([0, 0]),
        "group must be a ProcessGroup": lambda: dist.barrier([0, 1]),
        "called already": dist.init_process_group,
    }
    for message, mistake in mistakes.items():
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            mistake()


def check_gather_scatter_and_all_to_all(rank, size):
    everyone = zgrad.arange(size * size * 2.0).view(size, size, 2)  # by sender, then receiver
    root = size - 1
    for dtype, async_op in itertools.product((zgrad.float32, zgrad.int8), (False, True)):
        table = everyone.to(dtype)
        gathered, scattered, swapped = (zgrad.zeros_like(x) for x in (table, table[0], table[0]))
        parts = [list(x) if rank == root else None for x in (gathered, table)]
        works = [
            dist.gather(table[rank], parts[0], root, async_op=async_op),
            dist.scatter(scattered, parts[1], root, async_op=async_op),
            dist.all_to_all(list(swapped), list(table[rank]), async_op=async_op),
        ]
        for work in filter(None, works):
            work.wait()
        assert gathered.equal(table * (rank == root))
        assert scattered.equal(table[rank])
        assert swapped.equal(table[:, rank])

    in_place = everyone[rank].clone()
    dist.all_to_all_single(in_place, in_place)
    assert in_place.equal(everyone[:, rank])

    uneven = zgrad.empty(2, size * rank).T  # rank j gets j rows from each
    mine = zgrad.full((sum(range(size)), 2), float(rank))
    dist.all_to_all_single(uneven, mine, [rank] * size, list(range(size)))
    assert uneven.tolist() == [[i, i] for i in range(size) for _ in range(rank)]

    with pytest.raises(ValueError, match="must give a list"):
        dist.gather(mine, None if rank == 0 else [mine] * size)
    if size > 1:
        outputs = [zgrad.empty(2 if i == rank else (2, 1)) for i in range(size)]
        with pytest.raises(
            RuntimeError, match=r"expected float32 \[2, 1\] from rank ., got .*\[2\]"
        ):
            dist.all_to_all(outputs, list(everyone[rank]))
