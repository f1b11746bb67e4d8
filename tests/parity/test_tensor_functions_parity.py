"""The tensor functions against PyTorch, on the awkward values that random samples never hit."""

import itertools
import math
import warnings

import numpy as np
import pytest
import torch

import zgrad
from helpers import assert_close, results_and_gradients

SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -2.5, math.inf, -math.inf, math.nan]
DTYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def assert_agree(outcome, tolerance=1e-5, context=""):
    for ours, theirs in zip(listed(outcome(zgrad)), listed(outcome(torch)), strict=True):
        assert str(ours.dtype)[5:] == str(theirs.dtype)[5:], context
        assert_close(ours, theirs, tolerance, context)


def with_gradients(function, *data):
    def outcome(fw):
        variables = [fw.tensor(values, requires_grad=True) for values in data]
        return tuple(results_and_gradients(fw, lambda *xs: listed(function(fw, *xs)), variables))

    return outcome


UNARY = """trunc frac exp2 log2 log10 tan asin acos atan sinh cosh asinh acosh atanh erfc erfinv
lgamma digamma logit sinc signbit isposinf isneginf nan_to_num deg2rad"""


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_ops_at_poles_and_limits(name):
    assert_agree(lambda fw: getattr(fw, name)(fw.tensor(SPECIAL)))


@pytest.mark.parametrize("name", ["asin", "atanh", "erfinv", "sinc", "nan_to_num", "log2", "acosh"])
def test_unary_gradients_at_the_edges(name):
    assert_agree(with_gradients(lambda fw, x: getattr(fw, name)(x), [0.0, 1.0, 2.0, 0.5]))


@pytest.mark.parametrize(
    "name",
    ["atan2", "hypot", "copysign", "logaddexp", "xlogy", "fmod", "fmax", "fmin", "heaviside"],
)
def test_binary_ops_at_poles_and_limits(name):
    grids = [grid.ravel().tolist() for grid in np.meshgrid(SPECIAL, SPECIAL)]
    assert_agree(lambda fw: getattr(fw, name)(*map(fw.tensor, grids)))
    if name != "heaviside":  # which has no gradient in PyTorch
        grids = [grid.ravel().tolist() for grid in np.meshgrid(SPECIAL[:8], SPECIAL[:8])]
        assert_agree(with_gradients(lambda fw, a, b: getattr(fw, name)(a, b), *grids))


def test_special_functions_keep_double_precision():
    near_one = 1 - np.logspace(-16, -1, 40)
    points = np.concatenate([np.logspace(-300, -1, 40), near_one, -near_one])
    np.testing.assert_allclose(
        zgrad.tensor(points).erfinv().numpy(), torch.tensor(points).erfinv().numpy(), 1e-13
    )
    points = np.concatenate([np.logspace(-6, 6, 50), -np.arange(20) - 0.3])
    for n in (0, 2, 3, 7):  # PyTorch's own first derivative has only nine digits
        ours, theirs = (fw.polygamma(n, fw.tensor(points)).numpy() for fw in (zgrad, torch))
        np.testing.assert_allclose(ours, theirs, 1e-11)


ALONG = {
    "sort": lambda fw, x: x.sort(dim=1, stable=True),
    "sort descending": lambda fw, x: x.sort(dim=1, descending=True, stable=True),
    "topk": lambda fw, x: x.detach().topk(2).values,
    "kthvalue": lambda fw, x: x.detach().kthvalue(2).values,
    "median": lambda fw, x: x.detach().median(1).values,
    "nanmedian": lambda fw, x: x.detach().nanmedian(1).values,
    "median of all": lambda fw, x: fw.stack([row.median() for row in x]),
    "quantile": lambda fw, x: x.detach().quantile(0.4, 1, interpolation="lower"),
    "cummax": lambda fw, x: x.cummax(1),
    "cummin": lambda fw, x: x.cummin(1),
    "cumsum": lambda fw, x: x.cumsum(1),
    "logcumsumexp": lambda fw, x: x.detach().logcumsumexp(1),
    "nansum": lambda fw, x: x.nansum(1),
    "nanmean": lambda fw, x: x.detach().nanmean(1),
    "isin": lambda fw, x: fw.isin(x.detach(), x.detach()[-9:, -1]),
    "bucketize": lambda fw, x: fw.bucketize(x, fw.tensor([-1.0, 0.0, 0.0, 2.0]), right=True),
}


@pytest.mark.parametrize("name", ALONG)
def test_ties_infinity_and_nan_along_a_dim(name):
    rows = [list(row) for row in itertools.product([0.0, 1.0, -math.inf, math.nan], repeat=3)]
    assert_agree(with_gradients(ALONG[name], rows))


def scattered(reduce):
    return lambda fw, x: x[:, :1].scatter_reduce(1, x[:, 1:].long() * 0, x[:, 1:], reduce)


@pytest.mark.parametrize(
    "function",
    [
        lambda fw, x: x.prod(1),
        lambda fw, x: x.cumprod(1),
        lambda fw, x: fw.cdist(x, x),
        lambda fw, x: fw.cdist(x, x, 1),
        *map(scattered, ["prod", "amax", "amin"]),
    ],
)
def test_gradients_through_zeros_and_ties(function):
    rows = [list(row) for row in itertools.product([0.0, -2.0], repeat=4)]
    assert_agree(with_gradients(function, rows))


OF_ANY_DTYPE = {
    **{
        name: lambda fw, x, name=name: getattr(fw, name)(x)
        for name in """trunc tan log2 lgamma signbit nan_to_num isposinf prod median count_nonzero
        nansum aminmax unique trace diag diff argwhere""".split()  # noqa: SIM905
    },
    **{
        name: lambda fw, x, name=name: getattr(fw, name)(x, 1)
        for name in ["cumsum", "cumprod", "cummax", "mode", "roll", "fmod", "bitwise_left_shift"]
    },
    **{
        name: lambda fw, x, name=name: getattr(fw, name)(x, x)
        for name in ["atan2", "copysign", "fmax", "heaviside", "kron", "inner", "gcd", "isin"]
    },
    "sort": lambda fw, x: x.sort(descending=True, stable=True),
    "pad": lambda fw, x: fw.nn.functional.pad(x, (1, -1), value=1),
    "unfold": lambda fw, x: x.unfold(1, 2, 1),
    "einsum": lambda fw, x: fw.einsum("ij,kj", x, x),
    "einsum of one": lambda fw, x: fw.einsum("ij->j", x),
    "index_add": lambda fw, x: x.index_add(0, fw.tensor([1, 1]), x),
    "scatter_reduce": lambda fw, x: x.scatter_reduce(
        1, x.long() % 2, x, "amin", include_self=False
    ),
}


@pytest.mark.parametrize("name", OF_ANY_DTYPE)
def test_every_dtype_that_pytorch_takes(name):
    for dtype in DTYPES:

        def outcome(fw, dtype=dtype):
            return OF_ANY_DTYPE[name](fw, fw.tensor([[3, 1, 3], [2, 5, 4]]).to(getattr(fw, dtype)))

        try:
            outcome(torch)
        except RuntimeError:
            continue
        assert_agree(outcome, 0.01 if dtype.endswith("float16") else 1e-6, dtype)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_every_pair_of_paddings(mode):
    for amounts in itertools.product(range(-4, 6), repeat=2):
        if mode == "circular" and max(amounts) > 4 + min(amounts) >= 0 > min(amounts):
            continue  # more than is left to wrap around: PyTorch copies memory it has not filled

        def outcome(fw, amounts=amounts):
            return fw.nn.functional.pad(fw.arange(1.0, 5).view(1, 1, 4), amounts, mode)

        try:
            outcome(torch)
        except RuntimeError:
            with pytest.raises(RuntimeError, match="pad: "):
                outcome(zgrad)
        else:
            assert_agree(outcome, 0, amounts)


def test_random_equations():
    random = np.random.default_rng(0)
    sizes = dict(zip("abcde", [2, 3, 1, 4, 2], strict=True))
    for _ in range(150):
        terms = [
            "".join(random.choice(list(sizes), random.integers(4)))
            for _ in range(random.integers(1, 5))
        ]
        labels = random.permutation(sorted(set("".join(terms))))
        equation = ",".join(terms) + "->" + "".join(labels[: random.integers(4)])
        data = []
        for term in terms:
            own = {label: sizes[label] if random.integers(5) else 1 for label in term}
            data.append(random.standard_normal([own[label] for label in term]))
        outcome = with_gradients(lambda fw, *xs, text=equation: fw.einsum(text, *xs), *data)
        assert_agree(outcome, 1e-12, equation)


def reshaped_in_place(fw, x):
    y = x * 2
    row = y[1]
    y.t_().unsqueeze_(0).transpose_(0, 2)
    row.unsqueeze_(1).mul_(x[0].view(3, 1))
    return y.squeeze_(), row


@pytest.mark.parametrize(
    "function",
    [
        reshaped_in_place,
        lambda fw, x: ((y := x * 2).diagonal(1).mul_(x[:, 0]), y),
        lambda fw, x: ((y := x * 2).unfold(1, 1, 2).mul_(3), y),
        lambda fw, x: fw.cross(x, x.flip(0)),
        lambda fw, x: fw.addmm(x.new_full((2,), math.nan), x, x.T, beta=0),
        lambda fw, x: fw.searchsorted(-x[0], -x[1] / 2, sorter=fw.tensor([2, 1, 0])),
        lambda fw, x: fw.bucketize(x, fw.tensor([2, 4]), right=True),
        lambda fw, x: fw.searchsorted(x[0].to(fw.int8), 300),
        lambda fw, x: (x.long() << 2, 99 >> x.long(), x.long().__ilshift__(1).__irshift__(2)),
        lambda fw, x: (fw.LongTensor([1, 2]), x.type(fw.DoubleTensor), x.long().new([1.5])),
        lambda fw, x: fw.tensor([isinstance(x, fw.FloatTensor), isinstance(x, fw.LongTensor)]),
        lambda fw, x: fw.tensor([*fw.BoolTensor(2, 3).shape, x.nelement(), x.ndimension()]),
    ],
)
def test_forms_that_no_record_has(function):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch's, about `cross` without a dim
        assert_agree(with_gradients(function, [[1.0, 2.0, 3.0], [4.0, 5.0, 7.0]]))


@pytest.mark.parametrize("p", [0, 0.5, -1, -2.5])
def test_low_norms_have_finite_gradients_at_zeros(p):
    rows = [[0.0, 2.0, -3.0], [0.0, 0.0, 0.0], [1.0, 2.0, 4.0]]
    assert_agree(with_gradients(lambda fw, x: (x.norm(p, 1), x.sum()), rows))
    assert_agree(lambda fw: fw.tensor([math.nan, 0.0, 2.0]).norm(p))


def smoothed_loss_with_a_masked_class(fw, x):
    logits = x.detach().masked_fill(x == 2, -math.inf)
    return fw.nn.functional.cross_entropy(logits, fw.tensor([1, 0]), label_smoothing=0.1)


@pytest.mark.parametrize(
    "function",
    [
        smoothed_loss_with_a_masked_class,
        lambda fw, x: fw.nn.functional.cross_entropy(x[:, :0], x[:, :0], reduction="sum"),
        lambda fw, x: fw.cdist(x, x, p=0.5),
        lambda fw, x: (fw.lerp(x * 1e9, x, 1.0), fw.lerp(x * 1e9, x, fw.ones(3))),
        lambda fw, x: fw.tensor([-1, 1, 2], dtype=fw.int8) ** fw.tensor([[-128], [-3]]).char(),
        lambda fw, x: (x > 2).sign(),
        lambda fw, x: fw.addr(x > 6, x[:, 0] > 2, x[0] > 1, beta=3, alpha=2),
        lambda fw, x: (x.to("cpu", fw.float64, True), x.to(x, False, True).mul_(2), x * 1),
        lambda fw, x: fw.tensor(x.expand(2, 2, 2, 3).half(memory_format=fw.channels_last).stride()),
    ],
)
def test_corners_of_common_ops(function):
    assert_agree(with_gradients(function, [[1.0, 2.0, 3.0], [4.0, 5.0, 7.0]]))


def attention_with_weights(fw, x):
    layer = fw.nn.MultiheadAttention(16, 1, bias=False, dtype=x.dtype)
    with fw.no_grad():
        layer.in_proj_weight.copy_(fw.eye(16).repeat(3, 1))
    tokens = x.repeat(1, 8) / 3
    return layer(tokens, tokens, tokens)[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda fw, x: fw.add(x * -200, x, alpha=300),
        lambda fw, x: fw.sub(x * 200, x, alpha=300),
        lambda fw, x: fw.addcmul(x, x, x, value=0.01),
        lambda fw, x: fw.addcdiv(x, x, 1 / x, value=0.01),
        lambda fw, x: fw.lerp(x * -200, x * 200, 0.25),
        lambda fw, x: fw.addmm(x, x, x, alpha=0.01),
        lambda fw, x: fw.addr(x, x[0], x[1], alpha=0.01),
        lambda fw, x: fw.baddbmm(x, x[None], x[None], alpha=0.01),
        lambda fw, x: fw.bilinear(x / 1e4, x, x[None]),
        lambda fw, x: fw.nn.functional.scaled_dot_product_attention(
            x, x, x, x.new_zeros(2, 2).requires_grad_()
        ),
        attention_with_weights,
    ],
)
def test_half_precision_does_not_overflow_on_the_way_to_a_result_that_fits(function):
    x = [[300.0, 280.0], [260.0, 290.0]]
    result = function(zgrad, zgrad.tensor(x, dtype=zgrad.float16))
    assert result.dtype is zgrad.float16
    assert_close(result, function(torch, torch.tensor(x)), 5e-3)


@pytest.mark.parametrize("name", ["i0", "i0e", "i1", "i1e", "erfcx", "log_ndtr", "ndtri", "entr"])
def test_special_functions_far_from_zero(name):
    points = [0, 1e-300, 1e-20, 9e-4, 0.3, 1, 7, 19.9, 20.1, 300, float("nan")]
    ours, theirs = (
        getattr(fw.special, name)(fw.tensor([*points, *(-x for x in points)], dtype=fw.float64))
        for fw in (zgrad, torch)
    )
    assert ours.tolist() == pytest.approx(theirs.tolist(), rel=1e-11, abs=0, nan_ok=True)
