"""Autograd and neural networks for CPUs, with PyTorch's API."""

# The tables are packed by hand: a line for each name would make them ten screens long.
# isort: skip_file
# fmt: off

import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from zgrad import autograd, backends, cuda
from zgrad.backends.dtypes import (
    DType as dtype, bfloat16, bool_ as bool, can_cast, complex64, complex128, finfo, float16,
    float32, float64, get_default_dtype, iinfo, int8, int16, int32, int64, promote_types,
    set_default_dtype, uint8, uint16, uint32, uint64,
)
from zgrad.backends.simd.settings import get_num_threads, set_num_threads
from zgrad.core.anomaly import is_anomaly_check_nan_enabled, is_anomaly_enabled
from zgrad.core.autocast import autocast, get_autocast_dtype, is_autocast_enabled
from zgrad.core.dlpack import from_dlpack
from zgrad.core.generator import (
    Generator, default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state,
)
from zgrad.core.grad_mode import (
    enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled,
)
from zgrad.core.interop import from_numpy, frombuffer
from zgrad.core.memory_formats import MemoryFormat as memory_format
from zgrad.core.printing import set_printoptions
from zgrad.core.tensor import Size, Tensor, device, is_tensor, layout
from zgrad.environment import apply_environment as _apply_environment
from zgrad.ops.casts import clone, detach
from zgrad.ops.linalg.contraction import einsum, tensordot
from zgrad.ops.linalg.matrix_functions import det, matrix_exp, matrix_power, pinverse, svd
from zgrad.ops.linalg.products import addbmm, addmm, addmv, addr, baddbmm, bmm, matmul, mm, mv
from zgrad.ops.linalg.solvers import cholesky_solve, inverse, logdet, slogdet
from zgrad.ops.linalg.spectrograms import istft, stft
from zgrad.ops.linalg.tensor_systems import cholesky_inverse
from zgrad.ops.linalg.vectors import cdist, cross, dist, dot, inner, kron, outer, vdot
from zgrad.ops.nn.activations import celu, prelu, relu, selu, sigmoid, tanh
from zgrad.ops.nn.sequence.rnn import (
    gru, gru_cell, lstm, lstm_cell, rnn_relu, rnn_relu_cell, rnn_tanh, rnn_tanh_cell,
)
from zgrad.ops.nn.similarity import bilinear, cosine_similarity, pairwise_distance
from zgrad.ops.nn.softmax import log_softmax, softmax
from zgrad.ops.out import add_out as _add_out
from zgrad.ops.promotion import result_type
from zgrad.ops.sparse.coo_ops import sparse_coo_tensor
from zgrad.ops.tensor.creation import (
    as_tensor, empty, empty_like, eye, full, full_like, ones, ones_like, tensor, zeros, zeros_like,
)
from zgrad.ops.tensor.diagonals import (
    block_diag, diag, diag_embed, diagflat, diagonal, diagonal_scatter, trace, tril, triu,
)
from zgrad.ops.tensor.elementwise.arithmetic import (
    add, addcdiv, addcmul, div, floor_divide, gcd, lcm, lerp, mul, pow, remainder, sub,
)
from zgrad.ops.tensor.elementwise.binary import (
    atan2, copysign, fmod, heaviside, hypot, logaddexp, xlogy,
)
from zgrad.ops.tensor.elementwise.bitwise import (
    bitwise_and, bitwise_left_shift, bitwise_not, bitwise_or, bitwise_right_shift, bitwise_xor,
    logical_and, logical_not, logical_or, logical_xor,
)
from zgrad.ops.tensor.elementwise.comparison import (
    allclose, eq, equal, ge, gt, isclose, isfinite, isinf, isnan, isneginf, isposinf, isreal, le,
    lt, masked_fill, ne, signbit, where_or_positions as where,
)
from zgrad.ops.tensor.elementwise.complex_numbers import (
    adjoint, angle, complex, conj, conj_physical, imag, is_complex, polar, real, resolve_conj, sgn,
    view_as_complex, view_as_real,
)
from zgrad.ops.tensor.elementwise.extrema import (
    clamp, clamp_max, clamp_min, fmax, fmin, maximum, minimum,
)
from zgrad.ops.tensor.elementwise.special import i0, ldexp, logaddexp2, mvlgamma
from zgrad.ops.tensor.elementwise.unary import (
    abs, acos, acosh, asin, asinh, atan, atanh, ceil, cos, cosh, deg2rad, digamma, erf, erfc,
    erfinv, exp, exp2, expm1, floor, frac, lgamma, log, log1p, log2, log10, logit, nan_to_num, neg,
    polygamma, rad2deg, reciprocal, round, rsqrt, sign, sin, sinc, sinh, sqrt, square, tan, trunc,
)
from zgrad.ops.tensor.flips import flip, fliplr, flipud, roll, rot90
from zgrad.ops.tensor.indexing.gathering import (
    gather, index_select, masked_select, narrow, select, take, take_along_dim,
)
from zgrad.ops.tensor.indexing.scattering import (
    index_add, index_copy, index_fill, index_put, index_reduce, masked_scatter, scatter,
    scatter_add, scatter_reduce, select_scatter, slice_scatter,
)
from zgrad.ops.tensor.indexing.subscripts import nonzero
from zgrad.ops.tensor.joining import (
    cat, chunk, column_stack, dsplit, dstack, hsplit, hstack, split, stack, tensor_split, unbind,
    vsplit, vstack,
)
from zgrad.ops.tensor.norms import norm, renorm
from zgrad.ops.tensor.random import (
    bernoulli, multinomial, normal, poisson, rand, rand_like, randint, randint_like, randn,
    randn_like, randperm,
)
from zgrad.ops.tensor.reductions import (
    all, amax, amin, aminmax, any, argmax, argmin, count_nonzero, logsumexp, max, mean, min,
    nanmean, nansum, sum,
)
from zgrad.ops.tensor.repeats import cartesian_prod, combinations, meshgrid, repeat_interleave, tile
from zgrad.ops.tensor.scans import (
    cummax, cummin, cumprod, cumsum, cumulative_trapezoid, diff, logcumsumexp, prod, trapezoid,
)
from zgrad.ops.tensor.searching import (
    argwhere, bincount, bucketize, histc, isin, searchsorted, unique, unique_consecutive,
    unravel_index,
)
from zgrad.ops.tensor.sequences import (
    arange, bartlett_window, blackman_window, hamming_window, hann_window, linspace, logspace,
    tril_indices, triu_indices,
)
from zgrad.ops.tensor.shorthands import msort, positive, put, rsub
from zgrad.ops.tensor.sorting import (
    argsort, kthvalue, median, mode, nanmedian, nanquantile, quantile, sort, topk,
)
from zgrad.ops.tensor.statistics import corrcoef, cov, std, std_mean, var, var_mean
from zgrad.ops.tensor.strides import as_strided
from zgrad.ops.tensor.typed_constructors import (
    BoolTensor, ByteTensor, DoubleTensor, FloatTensor, HalfTensor, IntTensor, LongTensor,
    is_floating_point, numel,
)
from zgrad.ops.tensor.views import (
    atleast_1d, atleast_2d, atleast_3d, broadcast_shapes, broadcast_tensors, broadcast_to, flatten,
    movedim, permute, ravel, reshape, squeeze, t, transpose, unflatten, unsqueeze,
)
from zgrad.version import __version__

short, int, long, half, float, double = int16, int32, int64, float16, float32, float64
cfloat, cdouble = complex64, complex128
strided, sparse_coo = layout.strided, layout.sparse_coo
contiguous_format, preserve_format, channels_last, channels_last_3d = memory_format

# PyTorch's second names, most of which are NumPy's.
absolute, negative, fix, clip = abs, neg, trunc, clamp
subtract, multiply, divide, true_divide = sub, mul, div, div
less, less_equal, greater, greater_equal, not_equal = lt, le, gt, ge, ne
arcsin, arccos, arctan, arctan2 = asin, acos, atan, atan2
arcsinh, arccosh, arctanh = asinh, acosh, atanh
concat, concatenate, moveaxis, swapaxes, swapdims = cat, cat, movedim, transpose, transpose
row_stack, trapz = vstack, trapezoid

_add_out(globals())

__all__ = [
    "BoolTensor", "ByteTensor", "DoubleTensor", "FloatTensor", "Generator", "HalfTensor",
    "IntTensor", "LongTensor", "Size", "Tensor", "__version__", "abs", "absolute", "accelerator",
    "acos", "acosh", "add", "addbmm", "addcdiv", "addcmul", "addmm", "addmv", "addr", "adjoint",
    "all", "allclose", "amax", "amin", "aminmax", "amp", "angle", "any", "arange", "arccos",
    "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "argsort",
    "argwhere", "as_strided", "as_tensor", "asin", "asinh", "atan", "atan2", "atanh", "atleast_1d",
    "atleast_2d", "atleast_3d", "autocast", "autograd", "backends", "baddbmm", "bartlett_window",
    "bernoulli", "bfloat16", "bilinear", "bincount", "bitwise_and", "bitwise_left_shift",
    "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "blackman_window",
    "block_diag", "bmm", "bool", "broadcast_shapes", "broadcast_tensors", "broadcast_to",
    "bucketize", "can_cast", "cartesian_prod", "cat", "cdist", "cdouble", "ceil", "celu", "cfloat",
    "channels_last", "channels_last_3d", "cholesky_inverse", "cholesky_solve", "chunk", "clamp",
    "clamp_max", "clamp_min", "clip", "clone", "column_stack", "combinations", "compile", "complex",
    "complex64", "complex128", "concat", "concatenate", "conj", "conj_physical",
    "contiguous_format", "copysign", "corrcoef", "cos", "cosh", "cosine_similarity",
    "count_nonzero", "cov", "cross", "cuda", "cummax", "cummin", "cumprod", "cumsum",
    "cumulative_trapezoid", "default_generator", "deg2rad", "det", "detach", "device", "diag",
    "diag_embed", "diagflat", "diagonal", "diagonal_scatter", "diff", "digamma", "dist",
    "distributed", "distributions", "div", "divide", "dot", "double", "dsplit", "dstack", "dtype",
    "e", "einsum", "empty", "empty_like", "enable_grad", "eq", "equal", "erf", "erfc", "erfinv",
    "exp", "exp2", "expm1", "eye", "fft", "finfo", "fix", "flatten", "flip", "fliplr", "flipud",
    "float", "float16", "float32", "float64", "floor", "floor_divide", "fmax", "fmin", "fmod",
    "frac", "from_dlpack", "from_numpy", "frombuffer", "full", "full_like", "gather", "gcd", "ge",
    "get_autocast_dtype", "get_default_device", "get_default_dtype", "get_num_threads",
    "get_rng_state", "greater", "greater_equal", "gru", "gru_cell", "gt", "half", "hamming_window",
    "hann_window", "heaviside", "histc", "hsplit", "hstack", "hypot", "i0", "iinfo", "imag",
    "index_add", "index_copy", "index_fill", "index_put", "index_reduce", "index_select", "inf",
    "inference_mode", "initial_seed", "inner", "install_as_torch", "int", "int8", "int16", "int32",
    "int64", "inverse", "is_anomaly_check_nan_enabled", "is_anomaly_enabled", "is_autocast_enabled",
    "is_complex", "is_floating_point", "is_grad_enabled", "is_tensor", "isclose", "isfinite",
    "isin", "isinf", "isnan", "isneginf", "isposinf", "isreal", "istft", "jit", "kron", "kthvalue",
    "layout", "lcm", "ldexp", "le", "lerp", "less", "less_equal", "lgamma", "linalg", "linspace",
    "load", "log", "log1p", "log2", "log10", "log_softmax", "logaddexp", "logaddexp2",
    "logcumsumexp", "logdet", "logical_and", "logical_not", "logical_or", "logical_xor", "logit",
    "logspace", "logsumexp", "long", "lstm", "lstm_cell", "lt", "manual_seed", "masked_fill",
    "masked_scatter", "masked_select", "matmul", "matrix_exp", "matrix_power", "max", "maximum",
    "mean", "median", "memory_format", "meshgrid", "min", "minimum", "mm", "mode", "models",
    "moveaxis", "movedim", "msort", "mul", "multinomial", "multiply", "multiprocessing", "mv",
    "mvlgamma", "nan", "nan_to_num", "nanmean", "nanmedian", "nanquantile", "nansum", "narrow",
    "ne", "neg", "negative", "nn", "no_grad", "nonzero", "norm", "normal", "not_equal", "numel",
    "ones", "ones_like", "onnx", "optim", "outer", "pairwise_distance", "permute", "pi", "pinverse",
    "poisson", "polar", "polygamma", "positive", "pow", "prelu", "preserve_format", "primitives",
    "prod", "profile", "promote_types", "put", "quantile", "quantization", "rad2deg", "rand",
    "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm", "ravel", "real",
    "reciprocal", "relu", "remainder", "renorm", "repeat_interleave", "reshape", "resolve_conj",
    "result_type", "rnn_relu", "rnn_relu_cell", "rnn_tanh", "rnn_tanh_cell", "roll", "rot90",
    "round", "row_stack", "rsqrt", "rsub", "save", "scatter", "scatter_add", "scatter_reduce",
    "searchsorted", "seed", "select", "select_scatter", "selu", "serialization",
    "set_default_device", "set_default_dtype", "set_float32_matmul_precision", "set_grad_enabled",
    "set_num_interop_threads", "set_num_threads", "set_printoptions", "set_rng_state", "sgn",
    "short", "sigmoid", "sign", "signbit", "sin", "sinc", "sinh", "slice_scatter", "slogdet",
    "softmax", "sort", "sparse", "sparse_coo", "sparse_coo_tensor", "special", "split", "spmm",
    "sqrt", "square", "squeeze", "stack", "std", "std_mean", "stft", "strided", "sub", "subtract",
    "sum", "svd", "swapaxes", "swapdims", "t", "tabular", "take", "take_along_dim", "tan", "tanh",
    "tensor", "tensor_split", "tensordot", "tile", "topk", "trace", "training", "transpose",
    "trapezoid", "trapz", "tril", "tril_indices", "triu", "triu_indices", "true_divide", "trunc",
    "uint8", "uint16", "uint32", "uint64", "unbind", "unflatten", "unique", "unique_consecutive",
    "unravel_index", "unsqueeze", "use_deterministic_algorithms", "utils", "var", "var_mean",
    "vdot", "view_as_complex", "view_as_real", "vsplit", "vstack", "where", "xlogy", "zeros",
    "zeros_like",
]

# What is not yet imported of `__all__` is when it is first used: these functions, and submodules.
_HOMES = {
    "compile": "compiler.wrappers", "get_default_device": "compat.switches",
    "install_as_torch": "compat.alias", "load": "formats.state", "profile": "backends.profiler",
    "save": "formats.state",
    "set_default_device": "compat.switches", "set_float32_matmul_precision": "compat.switches",
    "set_num_interop_threads": "compat.switches", "spmm": "sparse",
    "use_deterministic_algorithms": "compat.switches",
}

if _typing.TYPE_CHECKING:
    from zgrad import (
        amp, distributed, fft, linalg, models, nn, onnx, optim, primitives, quantization, sparse,
        special, tabular, training, utils,
    )
    from zgrad import accelerator, distributions, jit, multiprocessing, serialization
    from zgrad.backends.profiler import profile
    from zgrad.compat.alias import install_as_torch
    from zgrad.compat.switches import (
        get_default_device, set_default_device, set_float32_matmul_precision,
        set_num_interop_threads, use_deterministic_algorithms,
    )
    from zgrad.compiler.wrappers import compile
    from zgrad.formats.state import load, save
    from zgrad.sparse import spmm
else:
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'zgrad' has no attribute {name!r}")
        module = _importlib.import_module(f"zgrad.{_HOMES.get(name, name)}")
        return getattr(module, name) if name in _HOMES else module

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

_apply_environment()
