"""The 8-bit products, in every build that the host can run."""

from types import SimpleNamespace

import numpy as np
import pytest

import zgrad
from zgrad.backends import _native, kernels
from zgrad.backends.compressed import FORMATS
from zgrad.backends.int8_matrix import Int8Matrix, Rounding
from zgrad.backends.kernels.int8_products import SPAN
from zgrad.backends.storage import adopt
from zgrad.backends.streamed import StreamedMatrix
from zgrad.testing.kernels.compressed import compressed

pytestmark = pytest.mark.always


def normal(*shape):
    return adopt(np.random.default_rng(shape).standard_normal(shape, np.float32))


def builds():
    for build in _native.runnable_int8_builds():
        _native.select_int8_build(build)
        yield build


def product(x, weight, bias=None, gains=None):
    """Natively, from rows and from columns, and checked against the reference's bits."""
    expected_weight = kernels.round_rows.reference(weight)
    expected = kernels.int8_linear.reference(x, *expected_weight, bias, gains)
    for build, order in ((build, order) for build in builds() for order in "CF"):
        rounded = kernels.round_rows(adopt(weight.copy(order)))
        result = kernels.int8_linear(adopt(x.copy(order)), *rounded, bias, gains)
        for actual, wanted in zip((*rounded, result), (*expected_weight, expected), strict=True):
            np.testing.assert_array_equal(actual, wanted, build)
    return result


def error(actual, x, weight):
    exact = x.astype(float) @ weight.astype(float).T
    return np.linalg.norm(actual - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(151, 70, 83), (5, 200, 900), (9, 2 * SPAN + 65, 35)]
)
def test_every_build_and_thread_count_gives_the_references_bits(isa, threads, rows, depth, columns):
    zgrad.set_num_threads(threads)
    x, weight = normal(rows, depth), normal(columns, depth)
    assert error(product(x, weight), x, weight) < 0.016
    product(x, weight, normal(columns))
    gains = normal(depth)
    assert error(product(x, weight, None, gains), x * gains, weight) < 0.016


def test_outliers_and_means_cost_little_precision(isa):
    x, weight = normal(16, 512), normal(24, 512)
    assert error(product(x + 100, weight), x + 100, weight) < 0.01
    x[:, 7], weight[:, 7] = 100, 0
    unrotated = np.rint(x * 1.27) / 1.27 @ weight.T
    assert error(product(x, weight), x, weight) < error(unrotated, x, weight) / 4


def test_the_largest_codes_do_not_overflow_at_any_depth(isa):
    x = adopt(np.zeros((1, 64 * 2200), np.float32))  # 127 * 127 * 140,800 is above 2 ** 31
    x[:, ::64] = 1  # which rotates to a block of equal values
    weight = adopt(np.concatenate([x, -x]))
    np.testing.assert_allclose(product(x, weight), [[2200, -2200]], 1e-5)


@pytest.mark.parametrize(("left", "right"), [(1e-37, 1e37), (5e37, 1e-37), (1e-18, 1e-18)])
def test_tiny_and_huge_values_keep_their_precision(isa, left, right):
    x, weight = normal(7, 100) * np.float32(left), normal(9, 100) * np.float32(right)
    assert error(product(x, weight), x, weight) < 0.016


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_just_its_own_results(isa, bad):
    x, weight = normal(7, SPAN + 9), normal(5, SPAN + 9)
    x[0], x[2, -1], weight[3, 5] = 0, bad, bad
    result = product(x, weight)
    spoiled = np.zeros((7, 5), bool)
    spoiled[2] = spoiled[:, 3] = True
    np.testing.assert_array_equal(np.isnan(result), spoiled)
    assert not result[0, :3].any()


@pytest.mark.parametrize("format", FORMATS)
def test_a_compressed_matrix_is_rounded_in_pieces_as_it_would_be_whole(format):
    matrix = compressed(normal(SPAN + 70, 66), format)
    for factor in (matrix, matrix.T):
        x = normal(3, len(factor))
        whole = kernels.int8_linear(x, *kernels.round_rows(factor.expanded().T), None, None)
        np.testing.assert_array_equal(Int8Matrix(factor, Rounding(True)).multiplying(x), whole)


def streamed(weight, is_transposed):
    """`weight.T`, stored either way."""
    stored = adopt(weight if is_transposed else weight.T.copy())
    matrix = StreamedMatrix(SimpleNamespace(read=stored.__getitem__), stored.shape, is_transposed)
    return Int8Matrix(matrix, Rounding(True))


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("depth", "columns"), [(SPAN + 70, 66), (128, SPAN + 5)])
def test_a_streamed_matrix_is_balanced_against_its_first_input(is_transposed, depth, columns):
    first, later, weight = normal(20, depth), normal(9, depth), normal(columns, depth)
    for x in (first, later):
        x[:, 3::50] *= 100
    weight[:, 3::50] /= 100
    first[:, 5] = 0  # which the later input is not
    matrix = streamed(weight, is_transposed)
    matrix.multiplying(first)
    assert error(matrix.multiplying(later), later, weight) < 0.025
    assert error(product(later, weight), later, weight) > 0.1


@pytest.mark.parametrize("value", [0, np.nan, np.inf, 1e30])
def test_a_first_input_that_has_no_sizes_leaves_a_streamed_matrix_unbalanced(value):
    x, weight = normal(9, 70), normal(66, 70)
    matrix = streamed(weight, True)
    matrix.multiplying(adopt(np.full((2, 70), value, np.float32)))
    np.testing.assert_array_equal(matrix.multiplying(x), product(x, weight))


def test_codes_that_do_not_fit_are_refused():
    codes, scales = kernels.round_rows(normal(20, 70))
    for args in [
        (normal(3, 200), codes, scales, None),
        (normal(3, 70), codes[:1], scales, None),
        (normal(3, 70), codes, scales[:0], None),
        (normal(3, 70), codes, scales, normal(19)),
        (normal(70), codes, scales, None),
    ]:
        with pytest.raises(ValueError, match="a native kernel needs"):
            kernels.int8_linear(*args, None)
    with pytest.raises(ValueError, match="a gain for each input"):
        kernels.int8_linear(normal(3, 70), codes, scales, None, normal(69))
    with pytest.raises(ValueError, match="sizes agree"):
        kernels.add_int8_linear_(normal(3, 19), normal(3, 70), codes, scales)
