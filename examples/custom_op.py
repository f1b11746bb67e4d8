"""Write an op with its own gradient, and check that gradient against finite differences."""

import zgrad
from zgrad.autograd import Function, GradcheckError, gradcheck, gradgradcheck


class Softplus(Function):
    """log(1 + exp(beta * x)) / beta, without overflow."""

    @staticmethod
    def forward(ctx, x: zgrad.Tensor, beta: float) -> zgrad.Tensor:
        ctx.save_for_backward(x)
        ctx.beta = beta
        return x.relu() + (-beta * x.abs()).exp().log1p() / beta

    @staticmethod
    def backward(ctx, grad: zgrad.Tensor) -> tuple[zgrad.Tensor, None]:
        (x,) = ctx.saved_tensors
        return grad * (ctx.beta * x).sigmoid(), None  # beta gets no gradient


class WrongSoftplus(Softplus):
    @staticmethod
    def backward(ctx, grad: zgrad.Tensor) -> tuple[zgrad.Tensor, None]:
        (x,) = ctx.saved_tensors
        return grad * x.sigmoid(), None  # forgets beta


zgrad.manual_seed(0)
# Finite differences need float64.
inputs = zgrad.randn(2, 3, dtype=zgrad.float64, requires_grad=True), 2.0

print("first order:", gradcheck(Softplus.apply, inputs))
print("second order:", gradgradcheck(Softplus.apply, inputs))
try:
    gradcheck(WrongSoftplus.apply, inputs)
except GradcheckError as error:
    print("and a mistake is caught:", error)
