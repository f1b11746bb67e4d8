"""Each native kernel against the reference, on each ISA that the host can run."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import helpers
import zgrad
from zgrad.backends import _native, dispatch, kernels
from zgrad.backends.compressed import FORMATS
from zgrad.backends.simd.backend import SimdBackend
from zgrad.backends.storage import adopt, empty
from zgrad.testing.checks.conformance import Mismatch, check_kernel
from zgrad.testing.kernels.compressed import compressed
from zgrad.testing.kernels.draws import Draws
from zgrad.testing.kernels.samplers import SAMPLERS

SIMD = SimdBackend()
SPECIAL = [0.0, -0.0, 1.0, -1.0, 20.0, -20.0, 100.0, -100.0, 1e-40, np.inf, -np.inf, np.nan]


def native(name, args):
    return dispatch.registry[name].place(args, [SIMD]).run


def check(name, *args):
    check_kernel(dispatch.registry[name], native(name, args), args)


def floats(values):
    return adopt(np.array(values, np.float32))


def test_every_native_kernel_has_samples():
    implemented = {k.name for k in dispatch.registry.values() if not SIMD.refusal(k, [None] * 2)}
    assert implemented == set(SAMPLERS)


@pytest.mark.parametrize("name", SAMPLERS)
@given(data=st.data())
def test_matches_the_reference(isa, name, data):
    check(name, *SAMPLERS[name](Draws(lambda low, high: data.draw(st.integers(low, high)))))


@pytest.mark.always
@pytest.mark.parametrize("name", SAMPLERS)
def test_matches_the_reference_on_evenly_drawn_sizes(isa, name):
    for seed in range(3 if helpers.emulated else 25):  # hypothesis favours small sizes
        check(name, *SAMPLERS[name](Draws.seeded(name, seed)))


def large_cases():
    random = np.random.default_rng(0)

    def x(*shape):
        return floats(random.uniform(-1, 1, shape))

    rows, ids = x(700, 333), adopt(random.integers(333, size=700))
    stats = kernels.layer_norm(rows, None, None, 0.1)[1]
    qkv, options = (x(2, 4, 150, 24), x(2, 2, 150, 24), x(2, 2, 150, 32)), (True, 0.2, 0.1, 7)
    out, attention_stats = kernels.attention(*qkv, None, *options)
    cache, tokens = [x(3, 2, 150, 80) for _ in "kv"], [x(3, heads, 1, 80) for heads in (6, 2, 2)]
    return [
        ("matmul", x(1600, 20), x(20, 50)),
        ("matmul", x(800, 130).T, x(800, 410)),
        ("matmul", x(5, 70, 60), x(5, 90, 60).swapaxes(1, 2)),
        ("matmul", x(4, 500), x(500, 1024)),
        ("linear_activation", x(130, 400), x(300, 400), x(300), "gelu"),
        ("linear", x(1, 500), x(2000, 500), x(2000)),
        ("linear", x(7, 700), x(1003, 700), x(1003)),
        *(
            ("compressed_matmul", x(m, k), w.codes, w.scales, x(n), 333, k == 333)
            for w in (compressed(rows, format) for format in FORMATS)
            for m, k, n in [(1, 333, 700), (15, 333, 700), (2, 700, 333)]
        ),
        ("cached_attention_", *cache, *tokens, adopt(np.array([0, 149, 77])), 0.2, 100),
        ("add", x(300, 7, 33), x(7, 1)),
        ("copy", empty((333, 700), rows.dtype), rows.T),
        *(("sum", rows, axes) for axes in [(0,), (1,), (0, 1)]),
        ("amax", x(3, 200, 1500), (1,)),
        ("grad_norm", rows, x(5)),
        ("layer_norm_backward", x(700, 333), rows, x(333), stats, True, True, True),
        ("embedding_backward", rows, ids, 333, -1),
        ("cross_entropy", rows, ids, None, -100),
        ("dropout", rows, 0.3, 5),
        ("attention", *qkv, None, *options),
        ("attention_backward", x(*out.shape), *qkv, None, out, attention_stats, *options),
    ]


@pytest.mark.heavy
def test_work_shared_among_threads_is_right_and_bit_identical(isa):
    for name, *args in large_cases():
        outcomes = set()
        for threads in (1, 2, 3, 4, 16):
            zgrad.set_num_threads(threads)
            result = native(name, args)(*args)
            arrays = (
                result if isinstance(result, tuple) else [args[0] if result is None else result]
            )
            outcomes.add(b"".join(array.tobytes() for array in arrays))
        assert len(outcomes) == 1, name
        check(name, *args)


@pytest.mark.always
@pytest.mark.parametrize("rows", [4, 7, 16])
def test_a_few_rows_get_the_bits_that_they_have_among_many(isa, rows):
    x, weight, bias = (zgrad.randn(shape)._array for shape in [(17, 601), (131, 601), (131,)])
    few, many = (kernels.linear(each, weight, bias) for each in (x[:rows], x))
    np.testing.assert_array_equal(few, many[:rows])


@pytest.mark.always
@pytest.mark.parametrize(("few", "depth", "many"), [(8, 203, 208), (5, 64, 77), (13, 130, 272)])
def test_a_thin_result_is_right_in_any_layout_and_on_any_threads(isa, few, depth, many):
    def layouts(*shape):
        return zgrad.randn(2, *shape)._array, zgrad.randn(shape[::-1])._array.T

    for rows, columns in ((few, many), (many, few)):
        for a, b in itertools.product(layouts(rows, depth), layouts(depth, columns)):
            zgrad.set_num_threads(1)
            alone = kernels.matmul(a, b)
            np.testing.assert_allclose(alone, a.astype(float) @ b, atol=5e-5)
            zgrad.set_num_threads(3)
            np.testing.assert_array_equal(kernels.matmul(a, b), alone)


@pytest.mark.always
@pytest.mark.parametrize("dtype", [zgrad.float32, zgrad.bfloat16])
def test_a_small_deep_product_is_shared_along_its_depth_with_the_same_bits(isa, dtype):
    def x(*shape):
        return zgrad.empty(shape).uniform_(-1, 1).to(dtype)._array

    a, b, start = x(20, 5001), x(19, 5001), x(20, 19)
    columns, tile, bias = x(5001, 20).T, x(4, 60_001), x(19)

    def accumulated():
        kernels.copy(total := empty(start.shape, start.dtype), start)
        kernels.add_matmul_(total, columns, b.T)
        return total

    outcomes = set()
    for threads in (1, 2, 16):
        zgrad.set_num_threads(threads)
        results = [
            *kernels.linear_activation(a, b, bias, "tanh"),
            kernels.linear(a, b, start),
            accumulated(),
        ]
        _native.take_largest_job()
        results.append(kernels.matmul(tile, tile.T))
        outcomes.add(b"".join(result.tobytes() for result in results))
    assert _native.take_largest_job() > 1, "though the last result is only one tile"
    assert len(outcomes) == 1
    if dtype is zgrad.float32:
        check("linear", a, b, start)


@pytest.mark.heavy
@pytest.mark.parametrize("dtype", [zgrad.float32, zgrad.bfloat16])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_over_one_sequence_gives_64_cores_work_and_the_same_bits(isa, dtype, causal):
    q, k, v = (zgrad.randn(1, n, 301, 16, dtype=dtype, requires_grad=True) for n in (8, 2, 2))
    out = zgrad.nn.functional.scaled_dot_product_attention(
        q, k, v, None, 0.1, causal, enable_gqa=True
    )
    outcomes = []
    for threads in (1, 64):
        zgrad.set_num_threads(threads)
        _native.take_largest_job()
        outcomes.append(zgrad.autograd.grad(out, (q, k, v), out.detach(), retain_graph=True))
    assert _native.take_largest_job() >= 64
    assert all(map(zgrad.equal, *outcomes))


@pytest.mark.parametrize("name", sorted(set(_native.maps) & set(dispatch.registry)))
def test_infinity_nan_and_extremes(isa, name):
    kernel = dispatch.registry[name]
    operands = [floats(grid) for grid in np.meshgrid(*[SPECIAL] * kernel.arity)]
    if name.endswith("_backward"):
        operands[0][...] = 1
    expected = kernel.place(operands, dispatch.backends[-1:]).run(*operands)
    np.testing.assert_allclose(native(name, operands)(*operands), expected, 1e-5, 1e-6)


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("position", [0, 17, 36])
def test_a_special_value_anywhere_in_a_row(isa, special, position):
    rows = floats(np.linspace(-1, 1, 74).reshape(2, 37))
    rows[0, position] = special
    for name in ("sum", "amax", "amin"):
        check(name, rows, (0,))
        check(name, rows, (1,))
    check("softmax", rows)
    check("log_softmax", rows)
    check("rms_norm", rows, None, 0.1)
    check("matmul", rows, floats(np.ones((37, 5))))


@pytest.mark.parametrize(
    ("name", "low", "high", "ulps"),
    [("exp", -103, 88.7, 2), ("log", 1e-44, 3e38, 2), ("log", 0.5, 2, 2), ("sigmoid", -86, 30, 3),
     ("tanh", -10, 10, 3), ("tanh", 1e-30, 1, 3)],
)  # fmt: skip
def test_transcendentals_keep_their_stated_error(isa, name, low, high, ulps):
    x = floats((np.geomspace if low > 0 else np.linspace)(low, high, 50_001))
    exact = dispatch.registry[name].reference(x.astype(np.float64))
    error = np.abs(native(name, [x])(x) - exact) / np.spacing(np.abs(exact).astype(np.float32))
    assert error.max() <= ulps


@pytest.mark.always
@pytest.mark.parametrize("half", [zgrad.float16, zgrad.bfloat16])
def test_every_half_precision_value_and_tie_converts_exactly(isa, half):
    every = adopt(np.arange(2**16, dtype=np.uint16).view(half._numpy))
    wide = floats(np.zeros(2**16))
    with np.errstate(all="ignore"):
        check("copy", wide, every)
        ties = wide[:-1] / 2 + wide[1:] / 2
        for x in (
            wide,
            ties,
            np.nextafter(ties, np.inf),
            np.nextafter(ties, -np.inf),
            wide * 1.0004,
        ):
            check("copy", empty(x.shape, half._numpy), floats(x))


def test_the_checker_notices_wrong_values_and_stray_writes():
    draws = Draws.seeded("add", 0)
    a, b = draws.floats((4, 3)), draws.floats((4, 3))
    with pytest.raises(Mismatch, match="result 0 is"):
        check_kernel(kernels.add, kernels.sub, (a, b))
    with pytest.raises(Mismatch, match="wrote to memory of array 1"):
        check_kernel(kernels.add, lambda a, b: (kernels.add(a, b), kernels.mul_(b, 2.0))[0], (a, b))


@pytest.mark.parametrize(
    "call",
    [
        lambda x, ids: _native.gemm(x, x, None),
        lambda x, ids: _native.gemm(x, x.T, x),
        lambda x, ids: _native.gemm(x.astype(np.float64), x.T, None),
        lambda x, ids: _native.maps["add"](x, x.T),
        lambda x, ids: _native.maps["add"](x, x, x[0]),
        lambda x, ids: _native.maps["add"](x, ids),
        lambda x, ids: _native.maps["add"](x, x, np.broadcast_to(x, (2, 3))),
        lambda x, ids: _native.copy(x, ids),
        lambda x, ids: _native.reduce(x, [2], "sum"),
        lambda x, ids: _native.embedding(x, ids),
        lambda x, ids: _native.embedding_backward(x, -ids, 9, -1),
        lambda x, ids: _native.cross_entropy(x, ids, None, -100),
        lambda x, ids: _native.normalize(x, x[:, 0], None, 0.1, True),
        lambda x, ids: _native.attention(x, x, x, None, False, 1.0, 0.0, 0),
        lambda x, ids: _native.restride(x, (7,), (4,), 0),
        lambda x, ids: _native.restride(x, (1,), (4,), -4),
        lambda x, ids: _native.empty((-1,), x.dtype),
        lambda x, ids: _native.empty((2**40, 2**40), x.dtype),
        lambda x, ids: _native.empty((2,), np.dtype(object)),
    ],
)
def test_the_native_module_refuses_what_would_corrupt_memory(call):
    with pytest.raises((ValueError, TypeError, MemoryError)):
        call(floats(np.ones((2, 3))), np.array([1, 5]))
