"""Every op, compiled: it must replay, and give eager's results on values that are new to it.

This is what finds an op that reads or copies values behind the recorder's back.
"""

import warnings
from types import SimpleNamespace

import pytest
from compiling import counted

import zgrad
from helpers import assert_close, results_and_gradients
from zgrad.compiler.nesting import flattened
from zgrad.testing.checks.calls import prepared
from zgrad.testing.ops import OPS
from zgrad.testing.ops.records import Values


def always(_call):
    return True


def holds(call, dtype, ndim=None):
    """Whether a tensor of that dtype is among the arguments after the first."""
    flattened((call.args[1:], call.kwargs), items := [])
    specs = (item for item in items if isinstance(item, Values) and item.dtype == dtype)
    return any(ndim in (None, len(spec.shape)) for spec in specs)


def picks_by_mask(call):
    return holds(call, "bool") or isinstance(call.args[1], bool)


# The only calls that may run eagerly, and why they must.
EAGER = {
    "the values decide the result's shape": {
        **dict.fromkeys(["nonzero", "argwhere", "masked_select", "bincount"], always),
        **dict.fromkeys(["unique", "unique_consecutive"], always),
        "where": lambda call: len(call.args) == 1,
        "repeat_interleave": lambda call: len(call.args) == 1 or holds(call, "int64"),
        "tensor_split": lambda call: holds(call, "int64"),
        "nn.functional.one_hot": lambda call: len(call.args) == 1 and not call.kwargs,
        "nn.functional.graph_pool": lambda call: (
            holds(call, "int64") and "num_graphs" not in call.kwargs and call.args[0].shape[0]
        ),
    },
    "it may read memory that lies outside of its tensor": {
        "as_strided": lambda call: len(call.args) == 4,
    },
    "a mask decides how many elements are picked, or a 0-d index where a view starts": {
        "Tensor.__getitem__": lambda call: picks_by_mask(call) or holds(call, "int64", 0),
        "Tensor.__setitem__": lambda call: holds(call, "int64", 0),
        "index_put": picks_by_mask,
    },
    "the values decide how many elements a sparse tensor stores": {
        **dict.fromkeys(["sparse_coo_tensor", "sparse.mm", "sparse.sum"], always),
        **dict.fromkeys(["Tensor.to_sparse", "Tensor.to_dense", "Tensor.coalesce"], always),
        "nn.functional.embedding": lambda call: call.kwargs.get("sparse"),
    },
    "the values decide how many products there are, or their sizes": {
        **dict.fromkeys(
            ["matrix_exp", "linalg.matrix_exp"], lambda call: all(call.args[0].shape[:-2])
        ),
        **dict.fromkeys(["nn.functional.paged_attention", "nn.functional.indexed_linear"], always),
    },
}
MUST_RUN_EAGERLY = {path: test for tests in EAGER.values() for path, test in tests.items()}


def tensors_of(variables, arguments):
    flattened(arguments(*variables), found := [])
    return [item for item in found if zgrad.is_tensor(item)]


def is_replayed(op, call, strided):
    """Either way, it must give eager's results."""
    first, second = (call.bind(zgrad, "float32", strided, seed) for seed in (0, 1))
    function, variables = prepared(op, SimpleNamespace(bind=lambda *_: first), zgrad, "float32")

    def run():
        return [each.detach() for each in results_and_gradients(zgrad, function, variables)]

    compiled, outcomes = counted(run), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "compile: ")
        compiled()
        for old, new in zip(tensors_of(*first), tensors_of(*second), strict=True):
            old.detach().copy_(new.detach())
        for way in (compiled, run):
            zgrad.manual_seed(0)
            outcomes.append(way())
    for pair in zip(*outcomes, strict=True):
        assert_close(*pair, 1e-5, call)
    assert len(caught) == len(compiled.runs) - 1
    return len(compiled.runs) == 1


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.path)
def test_a_replay_follows_new_values(op):
    must_run_eagerly = MUST_RUN_EAGERLY.get(op.path, lambda _: False)
    for number, call in enumerate([*op.samples, *op.random_samples]):
        assert is_replayed(op, call, number % 2 == 1) != bool(must_run_eagerly(call)), call


def test_the_list_of_eager_ops_names_only_ops():
    assert MUST_RUN_EAGERLY.keys() <= {op.path for op in OPS}


def test_repeats_replay_once_their_total_is_given():
    x = zgrad.tensor([1.0, 2.0])
    repeat = counted(lambda counts: x.repeat_interleave(counts, output_size=3), fullgraph=True)
    assert repeat(zgrad.tensor([1, 2])).tolist() == [1, 2, 2]
    assert repeat(zgrad.tensor([3, 0])).tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError, match="output_size is 3, but 4"):
        repeat(zgrad.tensor([2, 2]))
    assert len(repeat.runs) == 1


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: zgrad.randint_like(x, 1000),
        lambda x: zgrad.normal(1.0, 2.0, x.shape),
        lambda x: x.clone().random_(1000),
        lambda x: x.clone().bernoulli_(0.5),
        lambda x: zgrad.bernoulli(x + 0.5),
        lambda x: zgrad.multinomial(x + 1, 64),
        lambda x: x.clone().geometric_(0.1),
        lambda x: x.clone().exponential_(),
        lambda x: x.clone().log_normal_(),
        lambda x: x.clone().cauchy_(),
    ],
)
def test_a_sampler_is_replayed_with_new_numbers(draw):
    x = zgrad.zeros(64)

    def step(x):
        return x + draw(x)

    outcomes, compiled = [], counted(step)
    for way in (step, compiled):
        zgrad.manual_seed(0)
        outcomes.append([way(x).tolist() for _ in range(4)])
    assert outcomes[0] == outcomes[1]
    assert len(compiled.runs) == 1
