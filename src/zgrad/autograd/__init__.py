"""Tensors, the tape that records their history, and the gradients that follow from it."""

from zgrad.autograd import functional
from zgrad.autograd.engine import backward, grad
from zgrad.autograd.function import Function, FunctionCtx
from zgrad.autograd.gradient_check import GradcheckError, gradcheck, gradgradcheck
from zgrad.autograd.methods import install_methods

__all__ = [
    "Function",
    "FunctionCtx",
    "GradcheckError",
    "backward",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
]

install_methods()
