"""The native kernels on bfloat16. On the scalar ISA they run the path of AVX-512 BF16's pairs."""

import numpy as np
import pytest

import helpers
import zgrad
from zgrad.backends import _native, dispatch, kernels
from zgrad.backends.compressed import FORMATS
from zgrad.backends.dtypes import BY_NUMPY, bfloat16
from zgrad.backends.simd import narrow
from zgrad.backends.storage import adopt, empty
from zgrad.backends.windows import Axis
from zgrad.testing.checks.conformance import check_kernel, listed, precise_copy
from zgrad.testing.kernels.compressed import compressed
from zgrad.testing.kernels.draws import Draws
from zgrad.testing.kernels.samplers import SAMPLERS

BF16 = bfloat16._numpy
HALF_A_STEP = 2.0**-8  # the most that rounding to bfloat16 changes a number by, relative to it


def draws(name, count):
    return [Draws.seeded(name, seed) for seed in range(3 if helpers.emulated else count)]


def narrowed(array):
    kernels.copy.reference(result := empty(array.shape, BF16), array)
    return result


def laid_out(draw, array):
    """As bfloat16, with any strides."""
    return draw.laid_out(narrowed(array).view(np.uint16)).view(BF16)


def rounded(array):
    return precise_copy(narrowed(array))


def widened(array):
    return adopt(precise_copy(array).astype(np.float32))


def assert_rounded_once(actual, exact):
    relative = HALF_A_STEP if actual.dtype == BF16 else 0
    scale = np.abs(exact).max(initial=1)
    assert actual.shape == exact.shape
    np.testing.assert_allclose(precise_copy(actual), exact, relative, 1e-5 * scale)


def uniform(*shape):
    return adopt(np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32))


@pytest.mark.always
def test_products_round_both_factors_and_sum_in_float32(isa):
    for draw in draws("bfloat16 products", 60):
        grad, a, b, *_ = SAMPLERS["grad_matmul"](draw)
        narrow_a, narrow_b = draw.choice([(True, True), (True, False), (False, True)])
        a, b = laid_out(draw, a) if narrow_a else a, laid_out(draw, b) if narrow_b else b
        product = kernels.matmul(a, b)
        assert product.dtype == a.dtype
        assert_rounded_once(product, rounded(a) @ rounded(b))

        grads = kernels.grad_matmul(laid_out(draw, grad), a, b, True, True)
        expected = kernels.grad_matmul.reference(*map(rounded, (grad, a, b)), True, True)
        for actual, operand, exact in zip(grads, (a, b), expected, strict=True):
            assert actual.dtype == operand.dtype
            assert_rounded_once(actual, exact)


@pytest.mark.always
def test_epilogues_on_bfloat16(isa):
    for draw in draws("bfloat16 epilogues", 30):
        x, weight, bias, name = SAMPLERS["linear_activation"](draw)
        bias = laid_out(draw, bias) if bias is not None and draw.flag() else bias
        exact = rounded(x) @ rounded(weight).T
        activated, product = kernels.linear_activation(laid_out(draw, x), weight, bias, name)
        assert_rounded_once(product, exact + (0 if bias is None else precise_copy(bias)))
        assert_rounded_once(activated, dispatch.registry[name].reference(precise_copy(product)))

        target = draw.floats(exact.shape)
        target = laid_out(draw, target) if draw.flag() else target
        exact += precise_copy(target)
        kernels.add_matmul_(target, laid_out(draw, x), weight.T)
        assert_rounded_once(target, exact)


@pytest.mark.always
def test_a_compressed_factor_is_rounded_beside_bfloat16(isa):
    for draw in draws("bfloat16 compressed", 30):
        x, codes, scales, _, width, transposed = SAMPLERS["compressed_matmul"](draw)
        matrix = rounded(_native.expand_rows(codes, scales, np.arange(len(codes)), width))
        product = dispatch.registry["compressed_matmul"](
            laid_out(draw, x), codes, scales, None, width, transposed
        )
        assert product.dtype == BF16
        assert_rounded_once(product, rounded(x) @ (matrix.T if transposed else matrix))


@pytest.mark.always
def test_attention_on_bfloat16(isa):
    for draw in draws("bfloat16 attention", 12):
        *qkv, mask, causal, scale, probability, seed = SAMPLERS["attention"](draw)
        qkv, options = [laid_out(draw, x) for x in qkv], (causal, scale, probability, seed)
        if mask is not None and mask.dtype == np.float32 and draw.flag():
            mask = laid_out(draw, mask)
        # Pairs round the weights as well as the result.
        check_kernel(kernels.attention, kernels.attention, (*qkv, mask, *options), 2 * HALF_A_STEP)
        out, stats = kernels.attention(*qkv, mask, *options)
        args = laid_out(draw, draw.floats(out.shape, -1, 1)), *qkv, mask, out, stats, *options
        check_kernel(kernels.attention_backward, kernels.attention_backward, args, 2 * HALF_A_STEP)
        assert {x.dtype for x in (out, *kernels.attention_backward(*args))} == {BF16}


@pytest.mark.parametrize(
    "name", ["neg", "add", "mul", "div_", "gelu_backward", "swiglu_backward", "rope"]
)
def test_elementwise_kernels_round_what_they_give_in_float32(isa, name):
    kernel = dispatch.registry[name]
    cases = [(draw, SAMPLERS[name](draw)) for draw in draws(name, 15)]
    if name != "rope":  # longer than a piece
        cases.append((cases[0][0], [uniform(3, 2500 + i)[:, :2500] for i in range(kernel.arity)]))
    for draw, (first, *rest) in cases:
        if not isinstance(first, np.ndarray):
            first, rest = rest[0], [first]
        args = [laid_out(draw, first)]
        args += [
            laid_out(draw, x) if isinstance(x, np.ndarray) and draw.flag() else x for x in rest
        ]
        wide = [widened(x) if isinstance(x, np.ndarray) else x for x in args]
        pairs = zip(
            listed(kernel(*args)) or args[:1], listed(kernel(*wide)) or wide[:1], strict=True
        )
        for actual, expected in pairs:
            assert actual.dtype == BF16
            np.testing.assert_array_equal(precise_copy(actual), rounded(expected))


WITH_SIZABLE_OPERANDS = [
    *("sum", "amax", "amin", "dropout"),
    *("cross_entropy", "cross_entropy_backward", "cross_entropy_gradient_"),
    *("convolution", "convolution_transposed", "convolution_backward"),
    *("max_pool", "max_pool_indices", "max_pool_backward", "avg_pool", "avg_pool_backward"),
    *("interpolate", "interpolate_backward"),
    *("batch_norm", "batch_norm_backward", "group_norm", "group_norm_backward"),
]


def assert_as_if_widened(kernel, args):
    """Bit for bit: results and written operands are float32's, rounded if they are bfloat16."""
    dtypes = [BY_NUMPY[x.dtype] if isinstance(x, np.ndarray) else None for x in args]
    assert narrow.implementation(kernel.name, dtypes, print)
    wide = [widened(x) if dtype is bfloat16 else x for x, dtype in zip(args, dtypes, strict=True)]
    outcomes = [[*listed(kernel(*each)), *each[: kernel.writes]] for each in (args, wide)]
    for actual, expected in zip(*outcomes, strict=True):
        if actual is not None and actual.dtype == BF16:
            actual, expected = precise_copy(actual), rounded(expected)
        np.testing.assert_array_equal(actual, expected, strict=True)
    return outcomes[0][0]


@pytest.mark.always
@pytest.mark.parametrize("name", WITH_SIZABLE_OPERANDS)
def test_other_kernels_read_and_write_bfloat16_as_it_is(isa, name):
    kernel = dispatch.registry[name]
    for draw in draws(name, 15):
        args = [
            laid_out(draw, x) if getattr(x, "dtype", None) == np.float32 else x
            for x in SAMPLERS[name](draw)
        ]
        first = assert_as_if_widened(kernel, args)
        if first is not None and name != "max_pool_indices":
            assert (first.dtype == np.float32) == kernel.stays_wide
            assert first.dtype in (BF16, np.float32)


@pytest.mark.heavy
def test_winograd_reads_and_writes_bfloat16_as_it_is(isa):
    x, grad = narrowed(uniform(3, 19, 11, 20)), narrowed(uniform(3, 21, 11, 20))
    weight, window = uniform(21, 19, 3, 3), (Axis(11, 11, 3, 1, 1, 1), Axis(20, 20, 3, 1, 1, 1))
    assert_as_if_widened(kernels.convolution, (x, weight, uniform(21), window, 1, True))
    assert_as_if_widened(kernels.convolution_backward, (grad, x, weight, window, 1))


def test_bindings_refuse_arrays_of_two_formats():
    x, window = uniform(2, 3, 4), [(4, 4, 1, 1, 1, 0)]
    with pytest.raises(TypeError, match="arrays of one dtype"):
        _native.convolution_weight_gradient(narrowed(x), x, window, 1)
    with pytest.raises(TypeError, match="arrays of one dtype"):
        _native.channel_norm_backward(
            narrowed(x), x, None, uniform(3, 2), None, 0, 1e-5, True, True, False, False
        )


def test_hot_kernels_make_no_wide_copies():
    x, weight = narrowed(uniform(256, 256)), uniform(256, 256)
    heads = x.reshape(1, 4, 256, 64)
    for run in (
        lambda: kernels.linear(x, weight, None),
        lambda: kernels.silu(x),
        lambda: kernels.attention(heads, heads, heads, None, True, 1.0, 0.0, 0),
    ):
        run()  # which sizes the work area
        zgrad.backends.simd.empty_cache()
        before = zgrad.backends.simd.memory_use().live
        run()
        assert zgrad.backends.simd.memory_use().peak - before < weight.nbytes
    assert narrow.implementation("linear", [zgrad.float16, zgrad.float32, None], print) is None


@pytest.mark.heavy
def test_products_of_many_blocks_are_right_and_bit_identical_among_threads(isa):
    deep, wide = uniform(26, 1401), uniform(1100, 1401)
    cases = [
        (narrowed(deep), wide[:90].T),
        (narrowed(uniform(1400, 26)).T, narrowed(wide[:40, :1400]).T),
        (narrowed(deep[:8]), wide.T),
        (narrowed(deep[:2]), wide.T),
        (narrowed(uniform(1600, 20)), uniform(20, 50)),
    ]
    jobs = [(lambda a=a, b=b: kernels.matmul(a, b), rounded(a) @ rounded(b)) for a, b in cases]
    for format in FORMATS:
        matrix = compressed(wide[:150], format)
        for x, factor in ((deep, matrix.T), (deep[:1], matrix.T), (deep[:, :150], matrix)):
            exact = precise_copy(x) @ precise_copy(factor.expanded())
            jobs.append((lambda x=x, factor=factor: factor.multiplying(x), exact))
    for run, exact in jobs:
        outcomes = set()
        for threads in (1, 3, 16):
            zgrad.set_num_threads(threads)
            outcomes.add((product := run()).tobytes())
        assert len(outcomes) == 1
        assert_rounded_once(product, exact)


def test_infinity_and_nan_survive_pairing(isa):
    a = np.ones((5, 3), np.float32)
    a[0, 1], a[1, 2], a[2, 0] = np.inf, -np.inf, np.nan
    product = precise_copy(kernels.matmul(narrowed(a), adopt(np.ones((3, 5), np.float32))))
    np.testing.assert_array_equal(product[:, 4], [np.inf, -np.inf, np.nan, 3, 3])


def test_the_scalar_isa_multiplies_pairs_as_the_instruction_does():
    zgrad.backends.simd.set_isa("scalar")

    def summed(*terms):
        a = narrowed(np.array([terms] * 4, np.float32))
        return _native.gemm_as(a, np.ones((len(terms), 4), np.float32), np.dtype("f4"))[0, 0]

    assert summed(2.0**24, 0, 1, -(2.0**24)) == 1  # the second of a pair comes first
    assert summed(2.0**24, 0, -(2.0**24), 1) == 0
    assert summed(2.0**-130, 0) == 0


@pytest.mark.parametrize("format", ["int8", "int4"])
def test_bindings_refuse_codes_that_do_not_fit(format):
    matrix = compressed(uniform(4, 40), format)
    codes, scales, x = matrix.codes, matrix.scales, uniform(2, 40)
    for args in (
        (x, codes, None, None, 40, True),
        (x, codes[:, :-1], scales, None, 40, True),
        (x, codes, scales[:3], None, 40, True),
        (uniform(2, 65), codes, scales, None, 65, True),
        (x, codes, scales, None, 40, False),
        (x, codes, scales, uniform(5), 40, True),
    ):
        with pytest.raises(ValueError, match="a native kernel needs"):
            _native.compressed_matmul(*args)
    assert np.isnan(_native.expand_rows(codes, scales, np.array([-1, 4]), 40)).all()
