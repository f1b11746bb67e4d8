"""Differentiable communication, against one process that plays every rank."""

import pytest

import zgrad
from helpers import assert_close
from zgrad.distributed import ReduceOp
from zgrad.distributed.nn import functional as DF


def compare(rank, size, together, alone, dtype=zgrad.float64):
    """`alone` maps all the ranks' inputs, stacked, to their results. Both orders of gradient."""
    inputs = zgrad.randn(size, size, 2, dtype=dtype, requires_grad=True)
    mine = inputs[rank].detach().requires_grad_()
    expected, result = alone(inputs), together(mine)
    weights, directions = zgrad.randn_like(expected), zgrad.randn_like(inputs)
    found = []
    for output, input, part in (expected, inputs, slice(None)), (result, mine, rank):
        loss = (output**3 * weights[part]).real.sum()
        (first,) = zgrad.autograd.grad(loss, input, create_graph=True)
        (second,) = zgrad.autograd.grad((first * directions[part]).real.sum(), input)
        found.append([output, first, second])
    for whole, part in zip(*found, strict=True):
        assert_close(part, whole[rank], 1e-10)


def check_gradients_of_collectives(rank, size):
    def for_all(tensor):
        return tensor.expand(size, *tensor.shape)

    only_1 = (zgrad.arange(size) == 1).view(size, 1, 1)
    linear = {ReduceOp.SUM: zgrad.sum, ReduceOp.AVG: zgrad.mean}
    others = {ReduceOp.PRODUCT: zgrad.prod, ReduceOp.MIN: zgrad.amin, ReduceOp.MAX: zgrad.amax}

    def compare_reductions(op, fold):
        compare(rank, size, lambda x: DF.all_reduce(x, op), lambda x: for_all(fold(x, 0)))
        if op in linear:
            compare(rank, size, lambda x: DF.reduce(x, 1, op), lambda x: only_1 * fold(x, 0))
            compare(
                rank,
                size,
                lambda x: DF.reduce_scatter(x.new_empty(2), x.unbind(), op),
                lambda x: fold(x, 0),
            )

    for op, fold in (linear | others).items():
        compare_reductions(op, fold)
    for dtype in (zgrad.float64, zgrad.complex128):
        compare(rank, size, lambda x: DF.broadcast(x, 1), lambda x: for_all(x[1]), dtype)
        compare(rank, size, lambda x: zgrad.stack(DF.all_gather(x)), for_all, dtype)
    with pytest.raises(NotImplementedError, match="only SUM and AVG"):
        DF.reduce(zgrad.ones(1), 0, ReduceOp.MAX)


def check_gradients_of_messages(rank, size):
    for dtype in (zgrad.float64, zgrad.complex128):
        x, weights = zgrad.randn(2, dtype=dtype), zgrad.randn(size, 2, dtype=dtype)
        weights.requires_grad_()
        (expected,) = zgrad.autograd.grad((x * weights.prod(0)).real.sum(), weights)
        y = (DF.recv(zgrad.empty_like(x), rank - 1) if rank else x) * weights[rank]
        (y.real.sum() if rank == size - 1 else DF.send(y, rank + 1)).backward()
        assert_close(weights.grad[rank], expected[rank], 1e-10)
