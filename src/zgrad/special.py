"""Special functions, as in `torch.special`."""

from zgrad.ops.nn.activations import sigmoid as expit
from zgrad.ops.nn.softmax import log_softmax, softmax
from zgrad.ops.tensor.elementwise.binary import xlogy
from zgrad.ops.tensor.elementwise.special import (
    entr,
    erfcx,
    i0,
    i0e,
    i1,
    i1e,
    log_ndtr,
    ndtr,
    ndtri,
    xlog1py,
)
from zgrad.ops.tensor.elementwise.special import mvlgamma as multigammaln
from zgrad.ops.tensor.elementwise.unary import (
    digamma,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    log1p,
    logit,
    polygamma,
    round,
    sinc,
)
from zgrad.ops.tensor.elementwise.unary import lgamma as gammaln
from zgrad.ops.tensor.reductions import logsumexp

psi, modified_bessel_i0, modified_bessel_i1 = digamma, i0, i1

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammaln", "i0",
    "i0e", "i1", "i1e", "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp",
    "modified_bessel_i0", "modified_bessel_i1", "multigammaln", "ndtr", "ndtri", "polygamma", "psi",
    "round", "sinc", "softmax", "xlog1py", "xlogy",
]  # fmt: skip
