"""Everything that follows from the ops' records."""

import inspect

import numpy as np
import pytest
from op_calls import is_complex, takes_variables

import zgrad
from helpers import assert_close, results_and_gradients, values
from zgrad.autograd import gradcheck, gradgradcheck
from zgrad.ops.sparse.coo_tensor import stored_values
from zgrad.testing.checks.calls import prepared
from zgrad.testing.ops import OPS
from zgrad.testing.ops.nn.modules import ModuleOp

# The errors of these come from the function that they call.
CALLEES = {"as_tensor": "tensor", "Parameter": "requires_grad_"}
# These have gradients, which PyTorch lacks or finite differences cannot check.
CHECKED_APART = {"fake_quantize", "heaviside", "bincount", "floor_divide", "Parameter"}


def calls(op):
    return [*op.samples, *op.random_samples]


def each_op(condition):
    return pytest.mark.parametrize("op", list(filter(condition, OPS)), ids=lambda op: op.path)


def has_variables(op):
    return any(takes_variables(call) for call in calls(op))


def real_calls(op):
    return [call for call in calls(op) if takes_variables(call) and not is_complex(call)]


every_op = each_op(lambda op: True)


def outcome(op, call, dtype, **options):
    zgrad.manual_seed(0)
    return results_and_gradients(zgrad, *prepared(op, call, zgrad, dtype, **options))


def test_the_questions_about_a_tensor_take_sparse_ones_and_refuse_others():
    for x in (zgrad.ones(2, 3), zgrad.ones(2, 3).to_sparse()):
        assert (zgrad.numel(x), zgrad.is_floating_point(x), zgrad.is_complex(x)) == (6, True, False)
        assert not zgrad.is_floating_point(x.long())
    for ask in (zgrad.numel, zgrad.is_floating_point, zgrad.is_complex):
        with pytest.raises(TypeError, match=f"{ask.__name__}: expected a tensor, got list"):
            ask([1.0])


def test_every_op_has_a_record():
    recorded = {op.name for op in OPS} | {"clip", "concat"}
    tested_apart = {"allclose", "equal", "detach", "result_type", "is_complex"}
    tested_apart |= {"numel", "is_floating_point"}
    for module in (zgrad, zgrad.nn.functional):
        for name in set(module.__all__) - recorded - tested_apart:
            function = getattr(module, name)
            family = function.__module__ if inspect.isfunction(function) else ""
            assert ".ops." not in family or family.endswith((".creation", ".random")), name


@pytest.mark.parametrize("name", ["fft", "linalg", "sparse"])
def test_every_op_of_a_submodule_has_a_record(name):
    paths = {f"{name}.{member}" for member in getattr(zgrad, name).__all__}
    assert paths - {op.path for op in OPS} <= {"linalg.LinAlgError", "sparse.FloatTensor"}


@every_op
def test_some_sample_gives_numbers_to_compare(op):
    results = [y for call in calls(op) for y in outcome(op, call, "float64")]
    assert any(np.isfinite(values(y)).any() for y in results)


@each_op(lambda op: not has_variables(op))
def test_an_op_that_is_sampled_without_gradients_has_none(op):
    found = False
    for call in calls(op):
        args, kwargs = call.bind(zgrad, "float32")[1]()
        args = [
            x.requires_grad_() * 1 if zgrad.is_tensor(x) and x.is_floating_point() else x
            for x in args
        ]
        result = op.function(zgrad)(*args, **kwargs)
        for y in result if isinstance(result, tuple) else (result,):
            found |= zgrad.is_tensor(y) and y.requires_grad and not op.name.endswith("_")
    assert found == (op.name in CHECKED_APART)


@each_op(has_variables)
def test_gradients_of_first_and_second_order(op):
    for call in filter(takes_variables, calls(op)):
        function, variables = prepared(op, call, zgrad, "float64")
        results = function(*variables)
        if not any(y.is_floating_point() or y.is_complex() for y in results):
            assert not any(y.requires_grad for y in results), call
        else:
            fast = sum(x.numel() for x in variables) > 30 or op.observe is not None
            assert gradcheck(function, variables, fast_mode=fast), call
            assert gradgradcheck(function, variables, fast_mode=fast), call


@every_op
@pytest.mark.parametrize("strided", [False, True])
def test_float32_kernels_agree_with_float64(op, isa, strided):
    for call in calls(op):
        actual = outcome(op, call, "float32", strided=strided)
        for pair in zip(actual, outcome(op, call, "float64"), strict=True):
            assert_close(*pair, 2e-5, call)
        assert all(x.dtype.to_real() is not zgrad.float64 for x in actual), call


@each_op(lambda op: op.takes_halves and real_calls(op))
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.01), ("bfloat16", 0.08)])
def test_half_precision_keeps_its_dtype(op, dtype, tolerance):
    for call in real_calls(op):
        function, variables = prepared(op, call, zgrad, dtype)
        zgrad.manual_seed(0)
        actual = results_and_gradients(zgrad, function, variables)
        assert {x.dtype for x in actual if x.is_floating_point()} <= {getattr(zgrad, dtype)}, call
        wide, _ = prepared(op, call, zgrad, "float32")
        zgrad.manual_seed(0)
        inputs = [x.detach().float().requires_grad_() for x in variables]
        for pair in zip(actual, results_and_gradients(zgrad, wide, inputs), strict=True):
            assert_close(*pair, tolerance, call)


@each_op(has_variables)
def test_backward_gives_each_leaf_a_gradient_of_its_own(op):
    for call in calls(op):
        function, variables = prepared(op, call, zgrad, "float32")
        outputs = [y for y in function(*variables) if y.requires_grad]
        seeds = [zgrad.ones_like(y) for y in outputs]
        zgrad.autograd.backward(outputs, seeds)
        grads = [stored_values(x.grad) for x in variables if x.grad is not None]
        others = [x.detach().clone() for x in (*variables, *outputs, *seeds)]
        for number, grad in enumerate(grads):
            grad.fill_(number)
        assert all((grad == number).all() for number, grad in enumerate(grads)), call
        for now, before in zip((*variables, *outputs, *seeds), others, strict=True):
            assert_close(now, before, 0, call)


@each_op(lambda op: hasattr(zgrad.Tensor, f"{op.path}_") and not op.random_samples)
def test_the_in_place_form_agrees(op):
    checked = 0
    for call in op.samples:
        function, variables = prepared(op, call, zgrad, "float64")
        (target, *_), _ = call.bind(zgrad, "float64")[1](*variables)
        (result,) = function(*variables)
        if not zgrad.is_tensor(target):
            continue
        method = getattr(zgrad.Tensor, f"{op.name}_")
        reshapes = op.name in ("squeeze", "unsqueeze", "transpose", "t")
        fits = reshapes or result.shape == target.shape
        if not fits or not zgrad.can_cast(result.dtype, target.dtype):
            with pytest.raises(RuntimeError, match=f"{op.name}_"):
                outcome(op, call, "float64", function=method)
            continue
        checked += 1
        expected = outcome(op, call, "float64")
        if target.requires_grad and not result.requires_grad:  # a comparison stored as floats
            expected += map(zgrad.zeros_like, variables)
        for pair in zip(outcome(op, call, "float64", function=method), expected, strict=True):
            assert_close(*pair, 1e-12, call)
        with zgrad.no_grad():
            assert_close(outcome(op, call, "float32", function=method)[0], expected[0], 2e-5, call)
    assert checked


@every_op
def test_bad_input_is_refused_by_name(op):
    assert op.refused
    function = op.function(zgrad)
    # A second name, such as `absolute`, is the same function as the first.
    names = [op.name, function.__name__, CALLEES.get(op.name)]
    names = ["index", "setitem"] if op.name.startswith("__") else names
    for call in op.refused:
        variables, arguments = call.bind(zgrad, "float32")
        args, kwargs = arguments(*(x.detach() for x in variables))
        errors = (RuntimeError, IndexError, TypeError, ValueError)
        with zgrad.profile() as profile, pytest.raises(errors) as error:
            function(*args, **kwargs)
        assert str(error.value).partition(":")[0] in names, call
        if not isinstance(op, ModuleOp):  # whose record first fills its parameters
            assert all(row.backend == "reference" for row in profile.rows), call


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: zgrad.heaviside(zgrad.tensor([0.0, 1, -1]), x), [1, 0, 0]),
        (lambda x: zgrad.bincount(zgrad.tensor([1, 0, 1]), x) * zgrad.tensor([2, 3]), [3, 2, 3]),
        (lambda x: x // 0.3, [0, 0, 0]),
    ],
    ids=["heaviside", "bincount", "floor_divide"],
)
def test_gradients_that_pytorch_lacks(function, expected):
    x = zgrad.ones(3, requires_grad=True)
    function(x).sum().backward()
    assert x.grad.tolist() == expected
