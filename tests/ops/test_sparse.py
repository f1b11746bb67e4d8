import copy
import io
import pickle

import pytest

import zgrad
from helpers import assert_close, leaf
from zgrad import nn
from zgrad.autograd import gradcheck, gradgradcheck
from zgrad.nn import functional as F

INDEX = [[1, 0, 1], [2, 0, 2]]  # out of order, and with a repeat
DENSE = [[4.0, 0, 0], [0, 0, 8]]


def matrix(values=(3.0, 4.0, 5.0), **options):
    return zgrad.sparse_coo_tensor(INDEX, values, (2, 3), **options)


def test_coalescing_sorts_the_entries_and_sums_repeats():
    sparse = matrix()
    assert (sparse.is_sparse, sparse.layout, sparse.shape) == (True, zgrad.sparse_coo, (2, 3))
    with pytest.raises(RuntimeError, match=r"values: .* coalesce"):
        sparse.values()
    merged = sparse.coalesce()
    assert (merged.indices().tolist(), merged.values().tolist()) == ([[0, 1], [0, 2]], [4, 8])
    assert sparse.to_dense().tolist() == DENSE


def test_a_huge_matrix_costs_only_its_entries():
    values, size = leaf([2.0, 3.0]), 10**6
    sparse = zgrad.sparse_coo_tensor([[7, size - 1], [size - 1, 0]], values, (size, size))
    (sparse.t() @ zgrad.arange(float(size))).sum().backward()
    assert values.grad.tolist() == [7, size - 1]


def test_a_sparse_leaf_gets_a_gradient_at_its_entries():
    sparse, dense = matrix(requires_grad=True), leaf([[1.0], [2.0], [3.0]])
    for _ in range(2):
        zgrad.sparse.mm(sparse, dense).sum().backward()
    assert sparse.grad.is_sparse
    assert sparse.grad.to_dense().tolist() == [[2, 0, 0], [0, 0, 6]]
    assert dense.grad.tolist() == [[8], [0], [16]]


ARITHMETIC = {
    "add": lambda s, d: s + s * 2,
    "add dense": lambda s, d: d - s,
    "add in place": lambda s, d: d.clone().sub_(s, alpha=0.5),
    "scale": lambda s, d: -s / d[0, 1],
    "mask": lambda s, d: d * s,
    "square": lambda s, d: s * s.clone(),
    "left product": lambda s, d: s @ d.t(),
    "right product": lambda s, d: d.mm(s.T),
    "vector product": lambda s, d: s @ d[0],
    "sparse product": lambda s, d: s.t() @ (s * d),
    "sizes": lambda s, d: (-s).abs().sqrt() ** 3,
    "norm": lambda s, d: s.norm(),
    "sum": lambda s, d: s.sum(1),
    "cast": lambda s, d: s.to(zgrad.complex128) * 1j,
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_matches_the_dense_form(name):
    function = ARITHMETIC[name]
    values, dense = leaf([3, 4, 5], zgrad.float64), leaf([[1, 2, 3], [4, 5, 6]], zgrad.float64)
    expected = function(matrix(values).to_dense(), dense)
    assert_close(function(matrix(values), dense).to_dense(), expected, 1e-12)
    with zgrad.no_grad():
        assert_close(function(matrix(values), dense).to_dense(), expected, 1e-12)
    for check in (gradcheck, gradgradcheck):
        assert check(lambda values, dense: function(matrix(values), dense), (values, dense))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("exp", zgrad.exp),
        ("cat", lambda s: zgrad.cat([s, s])),
        ("softmax", lambda s: s.softmax(0)),
        ("linear", lambda s: F.linear(s, zgrad.ones(2, 3))),
        ("maximum", lambda s: zgrad.maximum(s, s)),
        ("reshape", lambda s: s.reshape(6)),
        ("numpy", lambda s: s.numpy()),
        ("add", lambda s: s + 1),
        ("add_", lambda s: s.add_(zgrad.ones(2, 3))),
        ("div", lambda s: 1 / s),
        ("matmul", lambda s: s @ s),
        ("pow", lambda s: s**0),
        ("coalesce", lambda s: s.to_dense().coalesce()),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(name, call):
    with pytest.raises(RuntimeError, match=f"^{name}: "):
        call(matrix())


@pytest.mark.parametrize("indices", [[[2], [0]], [[0], [-1]]])
def test_indices_are_always_checked(indices):
    with pytest.raises(IndexError, match=r"sparse_coo_tensor: index .* out of bounds"):
        zgrad.sparse_coo_tensor(indices, [1.0], (2, 3), check_invariants=False)


def test_it_survives_copying_and_saving():
    sparse, file = matrix(requires_grad=True), io.BytesIO()
    zgrad.save({"adjacency": sparse}, file)
    loaded = zgrad.load(io.BytesIO(file.getvalue()))["adjacency"]
    for result in (loaded, copy.deepcopy(sparse), pickle.loads(pickle.dumps(sparse))):
        assert (result.requires_grad, result._indices().tolist()) == (True, INDEX)
        assert result.to_dense().tolist() == DENSE


def test_a_module_holds_one_as_a_buffer():
    module = nn.Module()
    module.register_buffer("adjacency", matrix([0.0, 0.0, 0.0]))
    module.double().load_state_dict({"adjacency": matrix()})
    assert (module.adjacency.dtype, module.adjacency.to_dense().tolist()) == (zgrad.float64, DENSE)


def embeddings():
    table = zgrad.arange(10.0).view(5, 2)
    return [nn.Embedding.from_pretrained(table.clone(), False, 0, sparse=x) for x in (True, False)]


def use(layer, ids=((1, 3, 0), (1, 1, 4))):
    (layer(zgrad.tensor(ids)) ** 2).sum().backward()


def test_embedding_gradients_accumulate_and_zero():
    sparse, dense = embeddings()
    for layer in (sparse, dense):
        use(layer)
        use(layer, 3)
    assert sparse.weight.grad.coalesce().indices().tolist() == [[1, 3, 4]]
    assert_close(sparse.weight.grad.to_dense(), dense.weight.grad)
    sparse.zero_grad(set_to_none=False)
    assert sparse.weight.grad._nnz() == 0
    use(sparse, [2])
    assert sparse.weight.grad.to_dense().tolist() == [[0, 0], [0, 0], [8, 10], [0, 0], [0, 0]]


@pytest.mark.parametrize("clip", [nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_])
def test_clipping_counts_a_repeated_row_as_one(clip):
    sparse, dense = embeddings()
    for layer in (sparse, dense):
        use(layer)
        clip(layer.parameters(), 7.0)
    assert sparse.weight.grad.is_sparse
    assert_close(sparse.weight.grad.to_dense(), dense.weight.grad)


def test_a_dense_use_of_the_table_makes_its_gradient_dense():
    def gradient(layer):
        use(layer)
        (layer(zgrad.tensor([1])) @ layer.weight.t()).sum().backward()
        use(layer)
        F.embedding(zgrad.tensor([2]), layer.weight * 2, sparse=layer.sparse).sum().backward()
        return layer.weight.grad

    assert_close(*map(gradient, embeddings()))


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_sparse_embedding_gradients(check):
    ids, table = zgrad.tensor([[2, 0], [2, 2]]), leaf([[1, 2], [3, 4], [5, 6]], zgrad.float64)
    assert check(lambda table: F.embedding(ids, table, sparse=True) ** 3, table)
