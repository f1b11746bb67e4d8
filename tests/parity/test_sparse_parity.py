"""Sparse gradients, beside PyTorch's."""

import pytest
import torch

import zgrad
from helpers import assert_close


def assert_same_on_both(function):
    for ours, theirs in zip(function(zgrad), function(torch), strict=True):
        assert ours.is_sparse == theirs.is_sparse
        assert_close(ours, theirs)
        if ours.is_sparse:
            assert_close(ours.coalesce().indices(), theirs.coalesce().indices())


@pytest.mark.parametrize(
    "use",
    [
        lambda fw, s: fw.sparse.mm(s, fw.arange(6.0).view(3, 2)),
        lambda fw, s: s.to_dense(),
        lambda fw, s: s.coalesce().values(),
        lambda fw, s: fw.sparse.sum(s * 2, 0).to_dense(),
    ],
)
def test_a_sparse_leaf(use):
    def outcome(fw):
        index, options = [[1, 0, 1], [2, 0, 2]], {"requires_grad": True, "check_invariants": True}
        sparse = fw.sparse_coo_tensor(index, [3.0, 4.0, 5.0], (2, 3), **options)
        result = use(fw, sparse)
        (result**2).sum().backward()
        return result, sparse.grad

    assert_same_on_both(outcome)


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_two_sparse_operands():
    def outcome(fw):
        a = (fw.arange(12.0).view(3, 4) % 3).to_sparse()
        return fw.sparse.mm(a, a.t()), (a + a).values(), a * a

    assert_same_on_both(outcome)


@pytest.mark.parametrize(
    "options",
    [
        {"sparse": True},
        {"sparse": True, "padding_idx": -3},
        {"scale_grad_by_freq": True, "padding_idx": 0},
        {"max_norm": 6.0, "norm_type": 1.0},
    ],
)
def test_embedding(options):
    def outcome(fw):
        layer = fw.nn.Embedding.from_pretrained(fw.arange(12.0).view(6, 2), False, **options)
        for ids in ([[1, 3, 0], [1, 1, 4]], [3]):
            result = layer(fw.tensor(ids))
            (result**2).sum().backward()
        return result, layer.weight, layer.weight.grad

    assert_same_on_both(outcome)
