"""Creation, conversion, randomness and printing."""

import copy
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import zgrad
from helpers import leaf
from zgrad.nn import functional as F


def test_numpy_shares_memory_and_tensor_copies():
    array = np.zeros((2, 3), np.float32)
    shared, copied = zgrad.from_numpy(array.T), zgrad.tensor(array)
    shared[2, 1] = 5
    shared.numpy()[0, 0] = 7
    assert array.tolist() == [[7, 0, 0], [0, 0, 5]]
    assert np.shares_memory(np.asarray(zgrad.as_tensor(array)), array)
    assert not copied.any()


def test_memory_outlives_its_first_owner():
    array = (zgrad.ones(1000) * 2).numpy()
    tensor = zgrad.from_numpy(np.full(1000, 3, np.float32))
    others = [zgrad.zeros(1000) for _ in range(4)], np.zeros(1000, np.float32)
    assert (array.sum(), tensor.sum().item(), len(others)) == (2000, 3000, 2)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(3)[::-1], "negative"),
        (np.ones(3, np.dtype(np.float32).newbyteorder()), "byte order"),
        (np.zeros(13, np.uint8)[1:].view(np.float32), "misaligned"),
    ],
)
def test_an_array_that_cannot_be_shared_can_still_be_copied(array, message):
    with pytest.raises(ValueError, match=message):
        zgrad.from_numpy(array)
    assert zgrad.as_tensor(array).tolist() == array.tolist()


def test_dlpack():
    tensor = zgrad.arange(6.0).view(2, 3)
    assert np.shares_memory(np.from_dlpack(tensor.t()), tensor.numpy())
    for original in (tensor, tensor.bfloat16()):
        shared = zgrad.from_dlpack(original.t())
        shared[2, 0] = 9
        assert (shared.dtype, original[0, 2].item()) == (original.dtype, 9)
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(leaf([1]))
    with pytest.raises(TypeError, match="from_dlpack"):
        zgrad.from_dlpack([1])


@given(data=st.data(), shape=arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
def test_views_agree_with_numpy(data, shape):
    array = np.arange(math.prod(shape)).reshape(shape)
    order = data.draw(st.permutations(range(len(shape))))
    tensor, array = zgrad.from_numpy(array).permute(order), array.transpose(order)
    slices = st.builds(slice, st.none() | st.integers(-4, 4), st.none(), st.integers(1, 2))
    index = (*(data.draw(slices) for _ in shape), ...)
    tensor, array = tensor[index], array[index]
    new_shape = data.draw(st.sampled_from([(array.size,), array.shape[::-1], (1, *array.shape)]))
    reshaped, expected = tensor.reshape(new_shape).numpy(), array.reshape(new_shape)
    np.testing.assert_array_equal(reshaped, expected)
    assert np.shares_memory(reshaped, array) == np.shares_memory(expected, array)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: zgrad.tensor([[1], [2, 3]]), ValueError, "tensor: .* not a regular array"),
        (lambda: zgrad.tensor(["1"]), TypeError, "tensor: expected numbers, got str"),
        (lambda: zgrad.tensor(np.ones(1, "M8[s]")), TypeError, "datetime64"),
        (lambda: zgrad.zeros(2, -1), RuntimeError, r"zeros: .* \[2, -1\]"),
        (lambda: zgrad.zeros(2, dtype=np.float32), TypeError, "zeros: expected a dtype"),
        (lambda: zgrad.ones(2, device="cuda"), RuntimeError, "only device is 'cpu'"),
        (lambda: zgrad.ones(2).to(zgrad.device("cuda", 1)), RuntimeError, "got 'cuda:1'"),
        (lambda: zgrad.full((1,), 300, dtype=zgrad.uint8), RuntimeError, "300 does not fit"),
        (lambda: zgrad.arange(0, 5, -1), RuntimeError, "arange"),
        (lambda: zgrad.randn(2, dtype=zgrad.int64), RuntimeError, "randn"),
        (lambda: zgrad.randint(3, 3, (1,)), RuntimeError, "randint"),
        (lambda: zgrad.randint(3, (1,), dtype=zgrad.bool), RuntimeError, "does not fit in"),
        (lambda: zgrad.tensor([0.0, 1.0]).multinomial(2), RuntimeError, "2 positive weights"),
        (lambda: zgrad.ones(2).item(), RuntimeError, r"float32 \[2\]"),
        (lambda: bool(zgrad.ones(2)), RuntimeError, "ambiguous"),
        (lambda: zgrad.ones(2, 3).t().view(6), RuntimeError, "use reshape"),
        (lambda: zgrad.ones(1).bfloat16().numpy(), TypeError, "bfloat16"),
        (lambda: zgrad.ones(2) @ zgrad.ones(2).double(), RuntimeError, "float32 .* and float64"),
        (lambda: zgrad.empty(2**50), MemoryError, None),
    ],
)
def test_errors_name_their_cause(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_python_protocols():
    x = zgrad.tensor([[1.0, 2.0], [3.0, 4.0]])
    assert [row.tolist() for row in x] == x.tolist()
    assert (len(x), f"{x[0, 1]:.2f}", "abc"[x[0, 0].long()]) == (2, "2.00", "b")
    assert (np.float32(2) * x - 1).tolist() == [[1, 3], [5, 7]]
    assert (x == "x", x in {x}, x.shape[1:].numel()) == (False, True, 2)
    assert ((np.ones(2) - x[0]).tolist(), 4 in x, 5 in x) == ([0, -1], True, False)
    assert zgrad.allclose(x, x + 1e-6)
    assert not zgrad.equal(x, x[0])
    assert zgrad.result_type(x.half(), zgrad.tensor(1.0)) is zgrad.float16


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent(duplicate):
    original = zgrad.nn.Parameter(zgrad.ones(2, dtype=zgrad.bfloat16))
    original.note = "kept"
    twin, dtype = duplicate((original, original.dtype))
    twin.data.zero_()
    assert (type(twin), twin.requires_grad, twin.note) == (type(original), True, "kept")
    assert (original.tolist(), dtype) == ([1, 1], zgrad.bfloat16)


def test_the_default_dtype_can_change():
    zgrad.set_default_dtype(zgrad.float64)
    try:
        made = zgrad.tensor(0.1), zgrad.randn(1), zgrad.arange(2) / 2, zgrad.nn.Linear(1, 1).weight
        assert {x.dtype for x in made} == {zgrad.float64}
    finally:
        zgrad.set_default_dtype(zgrad.float32)


def test_printing():
    assert repr(leaf([1, 2]) * 0.25) == "tensor([0.2500, 0.5000], grad_fn=<MulBackward>)"
    assert repr(zgrad.arange(2000)) == "tensor([   0,    1,    2, ..., 1997, 1998, 1999])"
    assert repr(zgrad.ones(1).half()) == "tensor([1.], dtype=zgrad.float16)"


def test_a_seed_or_a_state_repeats_the_draws():
    def draws(**options):
        return [zgrad.randn(3, **options).tolist(), zgrad.randperm(9, **options).tolist()]

    zgrad.manual_seed(1)
    first, state, second = draws(), zgrad.get_rng_state(), draws()
    zgrad.set_rng_state(state)
    assert draws(generator=zgrad.Generator().manual_seed(1)) == first
    assert draws() == second != first
    with pytest.raises(RuntimeError, match="not a state"):
        zgrad.set_rng_state(state[1:])


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (zgrad.rand, 0.5, 12**-0.5),
        (zgrad.randn, 0, 1),
        (lambda n: zgrad.randn_like(zgrad.empty(n).half()), 0, 1),
        (lambda n: zgrad.randint(2, 4, (n,)), 2.5, 0.5),
        (lambda n: zgrad.full((n,), 0.2).bernoulli(), 0.2, 0.4),
        (lambda n: zgrad.tensor([4.0, 1.0, 0.0]).multinomial(n, True), 0.2, 0.4),
        (lambda n: zgrad.empty(n).uniform_(1, 4), 2.5, 3 * 12**-0.5),
        (lambda n: zgrad.empty(n).normal_(3, 0.5), 3, 0.5),
        (lambda n: F.dropout(zgrad.ones(n), 0.2), 1, 0.5),
    ],
)
def test_distributions(draw, mean, deviation):
    sample = draw(100_000).double()
    assert (sample.mean().item(), sample.std().item()) == pytest.approx((mean, deviation), abs=0.01)


def test_half_precision_uniforms_stay_below_one():
    assert zgrad.rand_like(zgrad.empty(10_000, dtype=zgrad.bfloat16)).max() < 1


def test_dropout_masks_are_unrelated_between_neighbours_and_calls():
    first, second = ((F.dropout(zgrad.ones(500, 500)) - 1) for _ in range(2))
    for a, b in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        assert abs((a * b).mean()) < 0.01
