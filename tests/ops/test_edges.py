"""Where a result fits its dtype, no overflow, underflow or cancellation on the way may spoil it."""

import math

import numpy as np
import pytest

import zgrad
from helpers import leaf, values
from zgrad import nn
from zgrad.nn import functional as F

T, f16, bf16, f32, f64 = zgrad.tensor, zgrad.float16, zgrad.bfloat16, zgrad.float32, zgrad.float64

# Each takes a (2, 4, 9) tensor. Scaling that by s scales the result by s to the power given.
HOMOGENEOUS = {
    "mean": (lambda x: x.mean((0, 2)), 1),
    "nanmean": (lambda x: x.nanmean(-1), 1),
    "l1_loss": (lambda x: F.l1_loss(x, zgrad.zeros_like(x)), 1),
    "nll_loss": (lambda x: F.nll_loss(x, zgrad.ones(2, 9).long()), 1),
    "std": (lambda x: x.std((0, 2)), 1),
    "norm": (lambda x: x.norm(dim=0), 1),
    "norm 5": (lambda x: x.norm(5, 0), 1),
    "norm -2": (lambda x: zgrad.linalg.vector_norm(x, -2, -1), 1),
    "dist": (lambda x: zgrad.dist(x[0, 0, :2], x[1, 0, :2]), 1),
    "cdist": (lambda x: zgrad.cdist(*x[..., :2], compute_mode="use_mm_for_euclid_dist"), 1),
    "lerp": (lambda x: x[0].lerp(x[1], 0.3), 1),
    "div": (lambda x: x[0] / x[1].abs().add(x[0].abs()), 0),
    "atan2": (lambda x: zgrad.atan2(*x), 0),
    "corrcoef": (lambda x: zgrad.corrcoef(x[0]), 0),
    "normalize": (lambda x: F.normalize(x, dim=-1, eps=0), 0),
    "normalize 1": (lambda x: F.normalize(x, 1, eps=0), 0),
    "cosine_similarity": (lambda x: F.cosine_similarity(*x, eps=0), 0),
    "layer_norm": (lambda x: F.layer_norm(x, (9,), eps=0), 0),
    "rms_norm": (lambda x: F.rms_norm(x, (9,), eps=0), 0),
    "group_norm": (lambda x: F.group_norm(x, 2, eps=0), 0),
    "batch_norm": (lambda x: F.batch_norm(x, None, None, training=True, eps=0), 0),
}
NORMS = [name for name in HOMOGENEOUS if name.endswith("_norm")]


def assert_near(actual, expected, tolerance):
    """Relative to the largest element."""
    np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max())


def outcome(function, x, create_graph=False):
    y = function(x := x.detach().requires_grad_())
    seed = T(np.random.default_rng(1).integers(-4, 5, y.shape) / 4 + 0.125).to(y.dtype)
    return values(y), values(zgrad.autograd.grad(y, x, seed, create_graph=create_graph)[0])


def sample(dtype):
    return T(np.random.default_rng(0).integers(1, 32, (2, 4, 9)) / 16 - 0.53125).to(dtype)


@pytest.mark.parametrize("name", HOMOGENEOUS)
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    ("dtype", "power"),
    [
        (f32, 126),
        (f32, 70),
        (f32, -90),
        (bf16, 100),
        (bf16, -90),
        (f16, 13),
        (f16, -9),
        (f64, 900),
        (f64, -900),
    ],
)
def test_scaling_the_input_scales_the_result(name, create_graph, dtype, power):
    (function, degree), scale = HOMOGENEOUS[name], 2.0**power
    result, gradient = outcome(function, sample(dtype) * scale, create_graph)
    expected = outcome(function, sample(f64))
    tolerance = max(4 * zgrad.finfo(dtype).eps, 1e-5)
    assert_near(result / scale**degree, expected[0], tolerance)
    assert_near(gradient / scale ** (degree - 1), expected[1], tolerance)


@pytest.mark.parametrize("name", ["layer_norm", "group_norm", "batch_norm", "std", "corrcoef"])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_large_mean_does_not_drown_the_spread(isa, name, create_graph):
    function, _ = HOMOGENEOUS[name]
    shifted = outcome(function, sample(f32) + 2**18, create_graph)
    for pair in zip(shifted, outcome(function, sample(f64)), strict=True):
        assert_near(*pair, 1e-5)


@pytest.mark.parametrize("name", [*NORMS, "normalize", "mean"])
def test_a_replay_meets_huge_values_as_an_eager_step_does(isa, name):
    function, degree = HOMOGENEOUS[name]
    compiled = zgrad.compile(function, fullgraph=True)
    for scale in (1, 1, 1, 2.0**126, 1):
        result = values(compiled(sample(f32) * scale))
        assert_near(result / scale**degree, values(function(sample(f64))), 1e-5)


WEIGHTED = {  # each takes a (2, 4, 9) tensor, and makes any weight of it too
    "layer_norm": lambda x: F.layer_norm(x, (9,), x[0, 0].detach()),
    "rms_norm": lambda x: F.rms_norm(x, (9,), x[0, 0].detach()),
    "group_norm": lambda x: F.group_norm(x, 2, x[0, :, 0].detach()),
    "batch_norm": lambda x: F.batch_norm(x, None, None, x[0, :, 0].detach(), training=True),
    "mish": F.mish,
    "quick_gelu": F.quick_gelu,
    "glu": lambda x: F.glu(x, 0),
    "qr": lambda x: zgrad.linalg.qr(x).R,
    "lstsq": lambda x: zgrad.linalg.lstsq(x[0].T, x[1].T).solution,
}


@pytest.mark.parametrize("function", WEIGHTED.values(), ids=WEIGHTED)
@pytest.mark.parametrize(("size", "incoming"), [(2.0**67, 2.0**67), (2.0**100, 1)])
def test_a_huge_gradient_meets_huge_inputs(isa, function, size, incoming):
    def found(dtype):
        y = function(x := (sample(dtype) * size).requires_grad_())
        seed = T(np.random.default_rng(1).uniform(-1, 1, y.shape) * incoming).to(dtype)
        return values(zgrad.autograd.grad(y, x, seed)[0])

    assert_near(found(f32), found(f64), 1e-4)


def test_the_gradient_of_lstsq_holds_for_tiny_inputs():
    function, size = WEIGHTED["lstsq"], 2.0**-80
    found = outcome(function, sample(f32) * size)[1]
    assert_near(found * size, outcome(function, sample(f64))[1], 1e-4)


def half(*numbers):
    return T(numbers, dtype=f16)


def gradient(function, x):
    return zgrad.autograd.grad(function(x.requires_grad_()).sum(), x)[0]


def weight_normed(size):
    layer = nn.Linear(2, 1, bias=False)
    layer.weight.detach().copy_(T([3 * size, 4 * size]))
    return nn.utils.weight_norm(layer)(T([1.0, 0]))


def sure_loss(logits):
    return F.cross_entropy(logits[None], T([0]))


FLOATS = {
    "sum": (lambda: T([3e38] * 40 + [-3e38] * 39).sum(), 3e38),
    "var of one outlier": (lambda: T([2e19, 0, 0, 0]).var(), 1e38),
    "var of a constant": (lambda: zgrad.full((7,), 1e30).var(), 0),
    "layer_norm of a constant": (lambda: F.layer_norm(zgrad.full((7,), 1e10), (7,))[0], 0),
    "cdist": (lambda: zgrad.cdist(T([[1e4, 1e4]] * 30), T([[1e4, 1e4 + 0.125]]))[0], 0.125),
    "renorm": (lambda: T([[3e38, 3e38]]).renorm(1, 0, 1e-9)[0, 0], 5e-10),
    "max_norm": (lambda: F.embedding(T([0]), half(6e4, 6e4)[None], max_norm=2**0.5)[0, 0], 1),
    "weight_norm, huge": (lambda: weight_normed(1e30), 3e30),
    "weight_norm, tiny": (lambda: weight_normed(1e-30), 3e-30),
    "cosine loss": (lambda: F.cosine_embedding_loss(T([3e30, 4e30]), T([1e20, 0]), T(1)), 0.4),
    "ranking loss": (lambda: F.margin_ranking_loss(half(-6e4, 0), half(6e4, 0), half(1, 1)), 6e4),
    "mean loss": (lambda: F.cross_entropy(half(6e4, -6e4).expand(2, 2), T([0, 1])), 6e4),
    "sure loss": (lambda: sure_loss(T([30.0, 0])), math.exp(-30)),
    "sure gradient": (lambda: gradient(sure_loss, T([30.0, 0]))[0], -math.exp(-30)),
    "log_softmax": (lambda: T([30.0, 0]).log_softmax(0)[0], -math.exp(-30)),
    "logsumexp": (lambda: T([0.0, -30]).logsumexp(0), math.exp(-30)),
    "binary loss": (lambda: gradient(lambda p: F.binary_cross_entropy(p, T(1.0)), T(1e-20)), -1e20),
    "expm1": (lambda: gradient(zgrad.expm1, T(-30.0)), math.exp(-30)),
    "softsign": (lambda: gradient(F.softsign, T(1e10)), 1e-20),
    "softplus": (lambda: F.softplus(T(1e38), beta=10), 1e38),
    "gelu": (lambda: gradient(lambda x: F.gelu(x, approximate="tanh"), T(1e30)), 1),
    "asinh": (lambda: gradient(zgrad.asinh, T(2.0**100, dtype=bf16)), 2.0**-100),
    "atan": (lambda: gradient(lambda x: x.atan() * 1e20, T(1e25)), 1e-30),
    "reciprocal": (lambda: gradient(lambda x: x.reciprocal().log(), T(1e-25)), -1e25),
    "rsqrt": (lambda: gradient(lambda x: x.rsqrt().log(), T(1e-30)), -5e29),
    "pow": (lambda: gradient(lambda x: x**-1.5 * 2**-10, half(2**-8)), -1536),
    "a number's power": (lambda: 1e6 ** half(0.5), 1000),
    "logit": (lambda: T(1.0).logit(1e-10), math.log(1e10)),
    "round": (lambda: T(1e38).round(decimals=2), 1e38),
    "addcmul": (lambda: T(0.0).addcmul(T(1e20), T(1e20), value=1e-20), 1e20),
    "addcdiv": (lambda: T(0.0).addcdiv(T(1e30), T(1e-20), value=1e-20), 1e30),
    "a 0-d factor": (lambda: half(2**-10) * T(2.0**20), 1024),
    "a 0-d divisor": (lambda: half(1024) / T(2.0**20), 2**-10),
    "a 0-d term": (lambda: half(-6e4) + T(7e4), 1e4),
    "einsum": (lambda: zgrad.einsum("i,i,i", half(512), half(512), half(2**-10)), 256),
    "scattered mean": (lambda: T([3e38]).scatter_reduce(0, T([0]), T([3e38]), "mean"), 3e38),
    "cross": (lambda: zgrad.cross(T([0, 3e38, 2e38]), T([0.0, 2, 2]))[0], 2e38),
    "irfft": (lambda: zgrad.fft.irfft(T([3e38 + 0j] * 4))[0], 3e38),
    "index_add": (lambda: T([3e38]).index_add(0, T([0, 0]), T([3e38, -3e38])), 3e38),
    "trapezoid": (lambda: zgrad.trapezoid(T([3e38, 3e38])), 3e38),
    "histc": (lambda: T([-3e38, 3e38, 3e38]).histc(2)[1], 2),
    "linspace": (lambda: zgrad.linspace(-1e308, 1e308, 5, dtype=f64)[3], 5e307),
    "many uses": (
        lambda: gradient(lambda x: sum(x.float() for _ in range(400)), T(1, dtype=bf16)),
        400,
    ),
    "broadcast factor": (
        lambda: gradient(lambda x: x * half(2**-13).expand(4096) * 2**-13, half(1)),
        2**-14,
    ),
}


@pytest.mark.parametrize(("compute", "expected"), FLOATS.values(), ids=FLOATS)
def test_floats(isa, compute, expected):
    assert compute().item() == pytest.approx(expected, 1e-5, 0)


def test_the_fused_output_layer_keeps_a_slight_loss(isa):
    logits = T([[30.0, 0]])
    losses = zgrad.backends.kernels.cross_entropy_gradient_(logits._array, T([0])._array, 1.0, -100)
    assert_near([*losses, *logits.tolist()[0]], np.array([1, -1, 1]) * math.exp(-30), 1e-5)


def test_singular_vectors_of_a_huge_matrix_have_gradients():
    def projection(scale):
        matrix = leaf([[2 * scale, scale], [0, scale]])
        return values(gradient(lambda a: zgrad.linalg.svd(a).U[0, 0] ** 2, matrix)) * scale

    assert_near(projection(1e25), projection(1), 1e-5)


def small(*numbers, dtype=zgrad.int8):
    return T(numbers, dtype=dtype)


INTEGERS = {
    "eq": (lambda: small(44) == 300, [False]),
    "gt": (lambda: small(5, dtype=zgrad.uint8) > -1, [True]),
    "lt": (lambda: T([5], dtype=zgrad.int32) < 2**32, [True]),
    "clamp": (lambda: small(5, dtype=zgrad.uint8).clamp(-1, 300), [5]),
    "floor_divide": (lambda: small(100, -100) // 200, [0, -1]),
    "remainder": (lambda: small(100) % 200, [100]),
    "fmod": (lambda: small(-100).fmod(200), [-100]),
    "mean": (lambda: small(100).scatter_reduce(0, T([0]), small(120), "mean"), [110]),
    "trapezoid": (lambda: zgrad.trapezoid(small(100, 100)), 100),
    "isclose": (
        lambda: zgrad.isclose(T([2**53 + 1, -(2**63)]), T([2**53, 2**63 - 1]), 0, 0),
        [False] * 2,
    ),
    "arange": (lambda: zgrad.arange(2**53 + 1, 2**53 + 3, 1.0, dtype=zgrad.int64) - 2**53, [1, 2]),
    "linspace": (lambda: zgrad.linspace(1, 2**63 - 1, 3, dtype=zgrad.int64), [1, 2**62, 2**63 - 1]),
}


@pytest.mark.parametrize(("compute", "expected"), INTEGERS.values(), ids=INTEGERS)
def test_integers(compute, expected):
    assert compute().tolist() == expected


@pytest.mark.parametrize(
    "compute",
    [
        lambda: small(1).clamp(min=200),
        lambda: small(2) ** 256,
        lambda: T([0.0]).uniform_(-3e38, 3e38),
    ],
)
def test_a_number_that_cannot_be_honoured_is_refused(compute):
    with pytest.raises(RuntimeError, match=r"does not fit|too wide"):
        compute()
