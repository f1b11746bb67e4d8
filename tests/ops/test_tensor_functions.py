"""What the records of the tensor functions cannot show: exact bits, ties, sharing and chance."""

import itertools
import math

import numpy as np
import pytest

import zgrad
from helpers import assert_close, leaf
from zgrad import primitives
from zgrad.autograd import gradcheck, gradgradcheck
from zgrad.backends.storage import storage_of

ROUNDINGS = {"trunc": np.trunc, "floor": np.floor, "ceil": np.ceil, "round": np.rint}


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.always
@pytest.mark.parametrize("name", ROUNDINGS)
def test_rounding_is_native_and_exact(isa, name):
    edges = np.array([0, 1e-45, 0.5, 1, 1.5, 2.5, 2**22 + 0.5, 2**23, 2**24, 2**31, 3e38], "f4")
    near = [edges, np.nextafter(edges, np.float32(0)), np.nextafter(edges, np.float32(np.inf))]
    singles = np.concatenate([*near, np.array([np.inf, np.nan], "f4")])
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16)  # every one, up to infinity
    for sizes in (singles, halves):
        values = np.concatenate([sizes, -sizes])
        with zgrad.profile() as profile:
            result = getattr(zgrad, name)(zgrad.from_numpy(values))
        assert [(row.op, row.backend) for row in profile.rows] == [(name, "simd")]
        assert_identical(result.numpy(), ROUNDINGS[name](values))


def test_sign_of_zeros_and_nan(isa):
    x = zgrad.tensor([-math.inf, -1e-45, -0.0, 0.0, 3.0, math.nan])
    assert_identical(x.sign().numpy(), np.array([-1, -1, 0, 0, 1, 0], "f4"))


@pytest.mark.always
@pytest.mark.parametrize(
    ("dtype", "bits", "infinity"),
    [
        (zgrad.float16, zgrad.int16, 0x7C00),
        (zgrad.bfloat16, zgrad.int16, 0x7F80),
        (zgrad.float32, zgrad.int32, 0x7F800000),
        (zgrad.float64, zgrad.int64, 0x7FF << 52),
    ],
)
def test_total_order_tells_zeros_and_nans_apart(dtype, bits, infinity):
    sizes = [0, 1, infinity - 1, infinity, zgrad.iinfo(bits).max]  # the last is a NaN
    patterns = [size + zgrad.iinfo(bits).min for size in reversed(sizes)] + sizes
    x, ranks = zgrad.tensor(patterns, dtype=bits).view(dtype), zgrad.arange(10)
    for relation in ("eq", "ne", "lt", "le", "gt", "ge"):
        expected = getattr(zgrad, relation)(ranks.unsqueeze(1), ranks)
        assert primitives.compare_total_order(x.unsqueeze(1), x, relation).equal(expected)
    assert x.signbit().equal(ranks < 5)


@pytest.mark.parametrize("largest", [False, True])
def test_topk_of_many_is_the_start_of_a_stable_sort(largest):
    x = zgrad.tensor(np.random.default_rng(0).choice([-0.0, 0.0, 1, -1, np.inf, np.nan], (3, 90)))
    x[0, 3:] = 0
    order = x.argsort(descending=largest)
    for k in (1, 5, 11):
        assert x.topk(k, largest=largest).indices.equal(order[:, :k])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.prod(),
        lambda x: x.cumprod(0),
        lambda x: x[:1].scatter_reduce(0, zgrad.tensor([0, 0, 0]), x[1:], "prod"),
    ],
)
def test_products_with_zeros_have_exact_gradients(function):
    for values in itertools.product([0.0, -1.5], repeat=4):
        x = leaf(values, zgrad.float64)
        assert gradcheck(function, [x]), values
        assert gradgradcheck(function, [x]), values


def test_logcumsumexp_of_masked_and_distant_values():
    x = leaf([-math.inf, -1000.0, 1000.0, 1000.0])
    x.logcumsumexp(0)[1:].sum().backward()
    assert_close(x.grad, [0, 1, 1.5, 0.5], 1e-4)


@pytest.mark.parametrize(("dtype", "offset"), [(zgrad.float32, 1e6), (zgrad.float64, 1e15)])
def test_an_offset_leaves_the_gradient_of_logcumsumexp_alone(dtype, offset):
    values = np.array([0.0, 1, 0, -2])
    x = leaf((values + offset).tolist(), dtype)
    x.logcumsumexp(0).sum().backward()
    shares = np.tril(np.exp(values) / np.exp(values).cumsum()[:, None])
    assert_close(x.grad, shares.sum(0), 1e-6)


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_broadcast_float16_product_sums_its_gradient_before_rounding(create_graph):
    batch = zgrad.tensor([[[300.0]], [[-299.0]]]).half()
    shared = leaf([[[1.0]]], zgrad.float16)
    for product in (batch @ shared, shared @ batch):
        seed = zgrad.full_like(product, 300)
        (grad,) = zgrad.autograd.grad(product, shared, seed, create_graph=create_graph)
        assert (grad.item(), grad.dtype) == (300, zgrad.float16)


def test_a_float16_embedding_counts_more_uses_than_float16_holds():
    table, ids = leaf([[1.0]], zgrad.float16), zgrad.zeros(2**16, dtype=zgrad.int64)
    rows = zgrad.nn.functional.embedding(ids, table, scale_grad_by_freq=True)
    rows.backward(zgrad.ones_like(rows))
    assert table.grad.item() == 1


def test_a_float16_trapezoid_is_rounded_once():
    area = zgrad.trapezoid(zgrad.full((2,), 40000, dtype=zgrad.float16))
    assert (area.item(), area.dtype) == (40000, zgrad.float16)


def test_an_excluded_element_takes_no_share_of_a_tie():
    src = leaf([0.0, -1.0])
    result = zgrad.zeros(1).scatter_reduce(0, zgrad.tensor([0, 0]), src, "amax", include_self=False)
    result.sum().backward()
    assert src.grad.tolist() == [1, 0]


def test_unfold_copies_only_overlapping_windows_that_require_grad():
    x = zgrad.arange(5.0)
    assert x.unfold(0, 3, 1).data_ptr() == x.data_ptr()
    x.requires_grad_()
    assert x.unfold(0, 2, 2).data_ptr() == x.data_ptr()
    y = x * 1
    windows = y.unfold(0, 3, 1)
    y.zero_()
    windows.sum().backward()
    assert x.grad.tolist() == [1, 2, 3, 2, 1]


def test_reshaping_in_place_keeps_the_tape_safe():
    x = leaf([[1.0, 2.0]])
    with pytest.raises(RuntimeError, match=r"t_: .* leaf"):
        x.t_()
    y = x * 1
    square = y * y
    y.squeeze_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        square.sum().backward()


def test_select_and_scatter_is_the_gradient_of_a_windowed_maximum():
    x, options = zgrad.randn(5, 6, requires_grad=True), ((2, 3), (1, 2), [(1, 0), (1, 1)])
    pooled = primitives.reduce_window(x, "amax", *options)
    source = zgrad.randn_like(pooled)
    pooled.backward(source)
    assert_close(primitives.select_and_scatter(x.detach(), source, "amax", *options), x.grad)


def test_barriers_fetch_results_from_the_accelerator():
    with zgrad.backends.nnpa.offload("sim-z16"):
        results = [zgrad.ones(2, 2) @ zgrad.ones(2, 2) for _ in range(4)]

        def on_device():
            return [storage_of(x._array).is_on_device for x in results]

        assert on_device() == [True] * 4
        primitives.optimization_barrier(results[0])
        assert on_device() == [False, True, True, True]
        primitives.scheduling_barrier(results[1], results[2])
        assert on_device() == [False, False, False, True]


@pytest.mark.parametrize("dtype", [zgrad.uint16, zgrad.uint32, zgrad.uint64])
def test_unsigned_numbers_with_their_top_bit_set(dtype):
    top = zgrad.iinfo(dtype).max
    x = zgrad.tensor([top, 6, top - 1], dtype=dtype)
    assert x.sort(descending=True).values.tolist() == [top, top - 1, 6]
    assert x.cummin(0).values.tolist() == [top, 6, 6]
    assert (x >> 1).tolist() == [top // 2, 3, top // 2]
    assert (x << 1).tolist() == [top - 1, 12, top - 3]
    assert x.fmod(4).tolist() == [3, 2, 2]
    assert primitives.reduce_window(x, "amin", [2], padding=[(1, 0)]).tolist() == [top, 6, 6]
    assert zgrad.searchsorted(x.sort().values, 7).item() == 1
    assert zgrad.isin(x, top).tolist() == [True, False, False]


@pytest.mark.parametrize(("dtype", "most"), [(zgrad.int8, 128), (zgrad.bfloat16, 257)])
def test_a_permutation_never_repeats_a_number(dtype, most):
    assert sorted(zgrad.randperm(most, dtype=dtype).tolist()) == list(range(most))
    with pytest.raises(RuntimeError, match=f"cannot hold every number below {most + 1}"):
        zgrad.randperm(most + 1, dtype=dtype)


def test_random_bits_continue_their_stream():
    start = zgrad.tensor([7, 0])
    state, first = primitives.random_bits(start, (3,))
    whole = primitives.random_bits(start, (4000,))[1]
    assert zgrad.cat([first, primitives.random_bits(state, (3997,))[1]]).equal(whole)
    assert abs(primitives.bit_count(whole).float().mean() - 16) < 0.2


@pytest.mark.parametrize(
    ("draw", "mean", "std"),
    [
        (lambda x, g: x.exponential_(2, generator=g), 0.5, 0.5),
        (lambda x, g: x.log_normal_(1, 0.5, generator=g).log(), 1, 0.5),
        (lambda x, g: ((x.cauchy_(3, 2, generator=g) - 3) / 2).atan(), 0, math.pi / 12**0.5),
        (lambda x, g: x.geometric_(0.2, generator=g), 5, 20**0.5),
        (lambda x, g: x.bernoulli_(0.2, generator=g), 0.2, 0.4),
        (lambda x, g: x.random_(-1, 2, generator=g), 0, (2 / 3) ** 0.5),
        (lambda x, g: x.byte().random_(generator=g), 127.5, 73.9),
        (lambda x, g: x.random_(generator=g), 2**23, 2**24 / 12**0.5),
        (lambda x, g: zgrad.randint_like(x, 2, generator=g), 0.5, 0.5),
        (lambda x, g: zgrad.poisson(x + 4, g), 4, 2),
        (lambda x, g: zgrad.normal(x + 1, 3, generator=g), 1, 3),
        (lambda x, g: zgrad.normal(-1, 2, x.shape, generator=g), -1, 2),
    ],
)
def test_distributions_have_their_moments_and_follow_their_generator(draw, mean, std):
    first, second = (draw(zgrad.zeros(20000), zgrad.Generator().manual_seed(1)) for _ in range(2))
    assert first.equal(second)
    assert abs(first.double().mean() - mean) < 0.04 * std
    assert abs(first.double().std() - std) < 0.05 * std
