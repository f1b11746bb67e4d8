"""Tensors, the tape that records their history, and the gradients that follow from it."""

from zgrad.autograd import functional, graph
from zgrad.autograd.engine import backward, grad
from zgrad.autograd.function import Function, FunctionCtx
from zgrad.autograd.gradient_check import GradcheckError, gradcheck, gradgradcheck
from zgrad.autograd.methods import install_methods
from zgrad.autograd.overlap import overlap_backward
from zgrad.autograd.variable import Variable
from zgrad.core.anomaly import detect_anomaly, set_detect_anomaly
from zgrad.core.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = [
    "Function",
    "FunctionCtx",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "no_grad",
    "overlap_backward",
    "set_detect_anomaly",
    "set_grad_enabled",
]

install_methods()
