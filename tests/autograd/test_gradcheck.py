"""The gradient checker must pass what is right, and say what is wrong."""

import pytest

import zgrad
from helpers import leaf
from zgrad import nn
from zgrad.autograd import Function, GradcheckError, gradcheck, gradgradcheck

both_modes = pytest.mark.parametrize("fast_mode", [False, True])


def square_with(rule):
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return rule(grad, *ctx.saved_tensors)

    return Square.apply


def doubles(values):
    return leaf(values, zgrad.float64)


@both_modes
def test_a_failure_names_the_input_the_element_and_both_values(fast_mode):
    square = square_with(lambda grad, x: grad * x * zgrad.tensor([[2, 2], [3, 2]]))
    inputs = doubles(1.0), doubles([[1, 2], [5, 4]])
    message = r"input 1, element \[1, 0\], is 15 by backward but 10 by finite differences"
    with pytest.raises(GradcheckError, match=message):
        gradcheck(lambda a, b: a * square(b), inputs, fast_mode=fast_mode)
    assert gradcheck(square, inputs[1], raise_exception=False) is False


@both_modes
@pytest.mark.parametrize(
    "rule",
    [
        lambda grad, x: grad.flip(0) * 2 * x,
        lambda grad, x: grad.abs() * 2 * x,
        lambda grad, x: grad * x * float("nan"),
        lambda grad, x: None,
    ],
)
def test_wrong_rules_are_caught(rule, fast_mode):
    with pytest.raises(GradcheckError, match="input 0, element"):
        gradcheck(square_with(rule), doubles([1, 2, 3, 4, 5, 6]), fast_mode=fast_mode)


def test_a_cut_graph_is_caught():
    with pytest.raises(GradcheckError, match="is 0 by backward but 2 by"):
        gradcheck(lambda x: x.detach() * 2, doubles([1]))


def test_only_the_second_order_check_catches_a_detached_rule():
    square, x = square_with(lambda grad, x: grad * 2 * x.detach()), doubles([1, 2])
    assert gradcheck(square, x)
    with pytest.raises(GradcheckError, match=r"gradgradcheck: .* the gradient of input 0"):
        gradgradcheck(square, x, zgrad.ones(2, dtype=zgrad.float64))


def test_a_modules_parameters_are_checked_and_left_as_they_were():
    model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.5), nn.GELU(), nn.LayerNorm(4)).double()
    x = zgrad.randn(2, 3, dtype=zgrad.float64)
    before, rng = [p.tolist() for p in model.parameters()], zgrad.get_rng_state()
    assert gradcheck(model, x)
    assert gradgradcheck(model, x, fast_mode=True)
    assert [p.tolist() for p in model.parameters()] == before
    assert all(p.grad is None for p in model.parameters())
    assert zgrad.equal(zgrad.get_rng_state(), rng)

    model[0].bias.register_hook(lambda grad: grad * 2)
    with pytest.raises(GradcheckError, match=r"parameter '0\.bias'"):
        gradcheck(model, x)


def test_a_check_that_could_not_fail_or_could_not_pass_says_so():
    with pytest.raises(ValueError, match="must require grad"):
        gradcheck(zgrad.exp, zgrad.ones(2))
    with pytest.raises(ValueError, match="floating-point"):
        gradcheck(zgrad.argmax, doubles([1, 2]))
    with pytest.warns(UserWarning, match="input 0 is not float64"):
        gradcheck(zgrad.exp, leaf([1]), raise_exception=False)
