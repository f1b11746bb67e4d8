"""What the records cannot say: definitions, and degenerate matrices."""

import cmath
import math

import pytest

import zgrad
from helpers import assert_close, leaf
from zgrad import fft, linalg
from zgrad.autograd import gradcheck, gradgradcheck


def matrix(*shape, dtype=zgrad.float64):
    return zgrad.randn(shape, dtype=dtype, generator=zgrad.Generator().manual_seed(0))


@pytest.mark.parametrize("n", [1, 4, 7])
def test_the_transforms_match_their_sum(n):
    x = matrix(n)
    spectrum = [
        sum(x[j].item() * cmath.exp(-2j * math.pi * j * k / n) for j in range(n)) for k in range(n)
    ]
    assert_close(fft.fft(x), spectrum, 1e-12)
    assert_close(fft.rfft(x), spectrum[: n // 2 + 1], 1e-12)
    assert_close(fft.irfft(fft.rfft(x), n), x, 1e-12)
    assert_close(fft.ifft(fft.fft(x)), x, 1e-12)


def test_an_empty_batch_of_signals():
    x = zgrad.zeros(0, 4, requires_grad=True)
    fft.irfft(fft.rfft(x)).sum().backward()
    assert x.grad.shape == (0, 4)


@pytest.mark.parametrize("dtype", [zgrad.float64, zgrad.complex128], ids=str)
def test_the_factors_multiply_back(dtype):
    A = matrix(2, 3, 3, dtype=dtype)
    positive = A @ A.mH
    (U, S, Vh), (Q, R), L = linalg.svd(A), linalg.qr(A), linalg.cholesky(positive)
    (values, V), (real_values, W) = linalg.eig(A), linalg.eigh(positive)
    for product, expected in [
        (U * S.unsqueeze(-2) @ Vh, A),
        (Q @ R.triu(), A),
        (L.tril() @ L.mH, positive),
        (V * values.unsqueeze(-2) @ V.inverse(), A),
        (W * real_values.unsqueeze(-2) @ W.mH, positive),
        (linalg.matrix_exp(A * 3) @ linalg.matrix_exp(A * -3), zgrad.eye(3).expand(2, 3, 3)),
    ]:
        assert_close(product, expected, 1e-8)


@pytest.mark.parametrize("dtype", [zgrad.float64, zgrad.complex128], ids=str)
def test_a_singular_matrix_has_a_determinants_gradient(dtype):
    batch = leaf([[[1, 2], [2, 4]], [[1, 2], [3, 4]], [[0, 0], [0, 0]]], dtype)
    assert gradcheck(linalg.det, batch)
    assert gradcheck(linalg.det, leaf([[1, 2], [2, 4]], dtype))
    assert gradgradcheck(linalg.det, batch)
    assert gradgradcheck(linalg.det, zgrad.ones(3, 3, dtype=dtype, requires_grad=True))
    sign, size = linalg.slogdet(batch)
    assert_close(sign, [0, -1, 0])
    assert_close(size, [-math.inf, math.log(2), -math.inf])
    size[1].backward()
    assert_close(batch.grad[1], [[-2, 1.5], [1, -0.5]])


@pytest.mark.parametrize("function", [linalg.pinv, lambda A: linalg.matrix_norm(A, "nuc")])
def test_equal_singular_values_do_no_harm(function):
    assert gradcheck(function, zgrad.eye(3, 2, dtype=zgrad.float64, requires_grad=True))


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_the_pseudoinverse_of_a_matrix_of_low_rank(check):
    factors = matrix(3, 1).requires_grad_(), matrix(1, 4).requires_grad_()
    assert linalg.matrix_rank(factors[0] @ factors[1]) == 1
    assert check(lambda left, right: linalg.pinv(left @ right), factors)


@pytest.mark.parametrize(("name", "position"), [("svd", 0), ("eig", 1), ("eigh", 1)])
def test_a_loss_that_depends_on_the_phase_is_refused(name, position):
    vectors = getattr(linalg, name)(matrix(3, 3, dtype=zgrad.complex128).requires_grad_())[position]
    with pytest.raises(RuntimeError, match=f"^{name}: .* phase"):
        (vectors.real + vectors.imag).sum().backward()


@pytest.mark.parametrize("name", ["svd", "eig", "eigh", "cholesky", "pinv"])
@pytest.mark.parametrize("bad", [math.nan, -math.inf])
def test_a_matrix_that_is_not_finite_is_an_error(name, bad):
    with pytest.raises(linalg.LinAlgError, match=rf"^{name}: failed on float32 \[2, 2\]"):
        getattr(linalg, name)(zgrad.tensor([[bad, 0], [0, 1.0]]))


@pytest.mark.parametrize("function", [linalg.inv, fft.fft])
def test_half_precision_is_refused(function):
    with pytest.raises(RuntimeError, match=f"^{function.__name__}: .* bfloat16"):
        function(zgrad.eye(2, dtype=zgrad.bfloat16))
