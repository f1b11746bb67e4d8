"""Tensors, the tape that records their history, and the gradients that follow from it."""

from zgrad.autograd import functional, graph
from zgrad.autograd.engine import backward, grad
from zgrad.autograd.function import Function, FunctionCtx
from zgrad.autograd.gradient_check import GradcheckError, gradcheck, gradgradcheck
from zgrad.autograd.methods import install_methods
from zgrad.autograd.overlap import overlap_backward
from zgrad.autograd.variable import Variable
from zgrad.core.anomaly import detect_anomaly, set_detect_anomaly

__all__ = [
    "Function",
    "FunctionCtx",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "overlap_backward",
    "set_detect_anomaly",
]

install_methods()
