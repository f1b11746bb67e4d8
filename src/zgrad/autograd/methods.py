"""The table of Tensor's methods.

The ops import Tensor, so Tensor cannot import them. They are listed here instead, and copied onto
it at import; a type checker sees this class as Tensor's base.
"""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

import numpy as np

from zgrad.autograd import engine
from zgrad.backends import dtypes
from zgrad.core import dlpack, interop, pickling, printing, shared_memory
from zgrad.core.tensor import Tensor
from zgrad.ops import casts
from zgrad.ops.linalg import (
    matrix_functions,
    products,
    solvers,
    spectrograms,
    tensor_systems,
    vectors,
)
from zgrad.ops.nn import activations
from zgrad.ops.nn import softmax as softmax_ops
from zgrad.ops.promotion import Operand, is_operand
from zgrad.ops.sparse import coo_ops
from zgrad.ops.tensor import (
    creation,
    diagonals,
    flips,
    joining,
    norms,
    random,
    reductions,
    repeats,
    scans,
    searching,
    shorthands,
    sorting,
    statistics,
    strides,
    typed_constructors,
    views,
)
from zgrad.ops.tensor.elementwise import (
    arithmetic,
    binary,
    bitwise,
    comparison,
    complex_numbers,
    extrema,
    inplace,
    special,
    unary,
)
from zgrad.ops.tensor.elementwise.inplace import in_place, reshaping_in_place
from zgrad.ops.tensor.indexing import gathering, scattering, subscripts

P = ParamSpec("P")
Method = Callable[Concatenate[Tensor, P], Tensor]
Operator = Callable[[Any, Operand], Tensor]


def _operator(op: Callable[..., Tensor]) -> Operator:
    def method(self: Tensor, other: Any) -> Any:
        if isinstance(other, Tensor) or is_operand(other):
            return op(self, other)
        if isinstance(other, np.ndarray):
            return op(self, creation.as_tensor(other))
        return NotImplemented  # a foreign type may have an operator of its own

    return method


def _operators(
    op: Callable[..., Tensor], op_: Callable[..., Tensor]
) -> tuple[Operator, Operator, Operator]:
    """As in `tensor + other`, `other + tensor` and `tensor += other`."""
    return _operator(op), _operator(lambda self, other: op(other, self)), _operator(op_)


def _both(
    op: Method[P], form: Callable[[Method[P]], Method[P]] = in_place
) -> tuple[Method[P], Method[P]]:
    """An op, and its in-place form."""
    return op, form(op)


class Methods:
    def __init__(self: Any, *args: Any) -> None:
        typed_constructors.construct(self, *args)

    __repr__ = printing.represent
    __format__ = printing.format_tensor
    __reduce__ = pickling.reduce_for_pickle
    __setstate__ = pickling.restore
    __deepcopy__ = pickling.deep_copy
    _copy_values = pickling.copy_values
    __array__ = interop.as_array
    __dlpack__ = dlpack.export
    __dlpack_device__ = dlpack.device_of
    __bool__ = interop.as_bool
    __float__ = interop.as_float
    __int__ = interop.as_int
    __complex__ = interop.as_complex
    __index__ = interop.as_index
    __contains__ = comparison.contains
    __getitem__ = subscripts.getitem
    __setitem__ = subscripts.setitem

    backward = engine.tensor_backward
    _gradients = staticmethod(engine.grad)  # for the rules that run a backward pass of their own
    item = interop.item
    tolist = interop.tolist
    numpy = interop.numpy
    share_memory_ = shared_memory.share_memory_
    is_shared = shared_memory.is_shared

    to = casts.to
    type = typed_constructors.with_type
    type_as = casts.type_as
    cpu = casts.itself
    clone = casts.clone
    contiguous = casts.contiguous
    detach = casts.detach
    detach_ = casts.detach_
    bool = casts.caster(dtypes.bool_)
    byte = casts.caster(dtypes.uint8)
    char = casts.caster(dtypes.int8)
    short = casts.caster(dtypes.int16)
    int = casts.caster(dtypes.int32)
    long = casts.caster(dtypes.int64)
    half = casts.caster(dtypes.float16)
    bfloat16 = casts.caster(dtypes.bfloat16)
    float = casts.caster(dtypes.float32)
    double = casts.caster(dtypes.float64)
    cfloat = casts.caster(dtypes.complex64)
    cdouble = casts.caster(dtypes.complex128)

    new = typed_constructors.new
    new_tensor = creation.defaulting_to_own_dtype(creation.tensor)
    new_empty = creation.defaulting_to_own_dtype(creation.empty)
    new_zeros = creation.defaulting_to_own_dtype(creation.zeros)
    new_ones = creation.defaulting_to_own_dtype(creation.ones)
    new_full = creation.defaulting_to_own_dtype(creation.full)
    bernoulli = random.bernoulli
    multinomial = random.multinomial
    uniform_ = random.uniform_
    normal_ = random.normal_
    random_ = random.random_
    bernoulli_ = random.bernoulli_
    geometric_ = random.geometric_
    exponential_ = random.exponential_
    log_normal_ = random.log_normal_
    cauchy_ = random.cauchy_
    copy_ = inplace.copy_
    fill_ = inplace.fill_
    zero_ = inplace.zero_
    fill_diagonal_ = diagonals.fill_diagonal_

    ndimension = Tensor.dim
    nelement = Tensor.numel
    size = views.size
    stride = views.stride
    as_strided = strides.as_strided
    resize_ = strides.resize_
    resize_as_ = strides.resize_as_
    view = views.view
    view_as = views.view_as
    reshape = views.reshape
    reshape_as = views.reshape_as
    flatten = views.flatten
    unflatten = views.unflatten
    squeeze, squeeze_ = _both(views.squeeze, reshaping_in_place)
    unsqueeze, unsqueeze_ = _both(views.unsqueeze, reshaping_in_place)
    permute = views.permute
    transpose, transpose_ = _both(views.transpose, reshaping_in_place)
    swapaxes = swapdims = transpose
    t, t_ = _both(views.t, reshaping_in_place)
    movedim = moveaxis = views.movedim
    expand = views.expand
    expand_as = views.expand_as
    broadcast_to = views.broadcast_to
    split = joining.split
    chunk = joining.chunk
    unbind = joining.unbind
    repeat = repeats.repeat
    repeat_interleave = repeats.repeat_interleave
    roll = flips.roll
    tile = repeats.tile
    ravel = views.ravel
    flipud = flips.flipud
    fliplr = flips.fliplr
    rot90 = flips.rot90
    tensor_split = joining.tensor_split
    hsplit = joining.hsplit
    vsplit = joining.vsplit
    dsplit = joining.dsplit
    unfold = views.unfold
    diagonal = diagonals.diagonal
    diag = diagonals.diag
    diag_embed = diagonals.diag_embed
    diagflat = diagonals.diagflat
    trace = diagonals.trace

    nonzero = subscripts.nonzero
    argwhere = searching.argwhere
    take = gathering.take
    take_along_dim = gathering.take_along_dim
    masked_select = gathering.masked_select
    select = gathering.select
    narrow = gathering.narrow
    index_select = gathering.index_select
    gather = gathering.gather
    scatter, scatter_ = scattering.scatter, scattering.scatter_
    scatter_add, scatter_add_ = scattering.scatter_add, scattering.scatter_add_
    flip = flips.flip
    tril, tril_ = _both(diagonals.tril)
    triu, triu_ = _both(diagonals.triu)
    scatter_reduce, scatter_reduce_ = _both(scattering.scatter_reduce)
    index_add, index_add_ = scattering.index_add, scattering.index_add_
    index_copy, index_copy_ = scattering.index_copy, scattering.index_copy_
    index_fill, index_fill_ = _both(scattering.index_fill)
    index_put, index_put_ = scattering.index_put, scattering.index_put_
    masked_scatter, masked_scatter_ = _both(scattering.masked_scatter)
    slice_scatter = scattering.slice_scatter
    select_scatter = scattering.select_scatter
    diagonal_scatter = diagonals.diagonal_scatter
    index_reduce, index_reduce_ = _both(scattering.index_reduce)
    put, put_ = _both(shorthands.put)

    add = arithmetic.add
    add_ = inplace.add_
    sub = subtract = arithmetic.sub
    sub_ = inplace.sub_
    mul = multiply = arithmetic.mul
    mul_ = inplace.mul_
    div = divide = true_divide = arithmetic.div
    div_ = inplace.div_
    floor_divide, floor_divide_ = _both(arithmetic.floor_divide)
    remainder, remainder_ = _both(arithmetic.remainder)
    pow, pow_ = _both(arithmetic.pow)
    maximum = extrema.maximum
    minimum = extrema.minimum
    clamp, clamp_ = _both(extrema.clamp)
    clip, clip_ = clamp, clamp_
    lerp, lerp_ = _both(arithmetic.lerp)
    addcmul, addcmul_ = _both(arithmetic.addcmul)
    addcdiv, addcdiv_ = _both(arithmetic.addcdiv)
    atan2, atan2_ = _both(binary.atan2)
    arctan2 = atan2
    hypot, hypot_ = _both(binary.hypot)
    copysign, copysign_ = _both(binary.copysign)
    xlogy, xlogy_ = _both(binary.xlogy)
    fmod, fmod_ = _both(binary.fmod)
    clamp_min, clamp_min_ = _both(extrema.clamp_min)
    clamp_max, clamp_max_ = _both(extrema.clamp_max)
    heaviside, heaviside_ = _both(binary.heaviside)
    logical_xor, logical_xor_ = _both(bitwise.logical_xor)
    gcd, gcd_ = _both(arithmetic.gcd)
    lcm, lcm_ = _both(arithmetic.lcm)
    logaddexp = binary.logaddexp
    logaddexp2 = special.logaddexp2
    ldexp = special.ldexp
    i0 = special.i0
    mvlgamma = special.mvlgamma
    fmax = extrema.fmax
    fmin = extrema.fmin
    bitwise_left_shift, bitwise_left_shift_ = _both(bitwise.bitwise_left_shift)
    bitwise_right_shift, bitwise_right_shift_ = _both(bitwise.bitwise_right_shift)

    neg, neg_ = _both(unary.neg)
    negative = __neg__ = neg
    abs, abs_ = _both(unary.abs)
    absolute = __abs__ = abs
    sign, sign_ = _both(unary.sign)
    floor, floor_ = _both(unary.floor)
    ceil, ceil_ = _both(unary.ceil)
    round, round_ = _both(unary.round)
    exp, exp_ = _both(unary.exp)
    expm1, expm1_ = _both(unary.expm1)
    log, log_ = _both(unary.log)
    log1p, log1p_ = _both(unary.log1p)
    sqrt, sqrt_ = _both(unary.sqrt)
    rsqrt, rsqrt_ = _both(unary.rsqrt)
    square, square_ = _both(unary.square)
    reciprocal, reciprocal_ = _both(unary.reciprocal)
    sin, sin_ = _both(unary.sin)
    cos, cos_ = _both(unary.cos)
    erf, erf_ = _both(unary.erf)
    trunc, trunc_ = _both(unary.trunc)
    fix = trunc
    frac, frac_ = _both(unary.frac)
    exp2, exp2_ = _both(unary.exp2)
    log2, log2_ = _both(unary.log2)
    log10, log10_ = _both(unary.log10)
    tan, tan_ = _both(unary.tan)
    asin, asin_ = _both(unary.asin)
    arcsin = asin
    acos, acos_ = _both(unary.acos)
    arccos = acos
    atan, atan_ = _both(unary.atan)
    arctan = atan
    sinh, sinh_ = _both(unary.sinh)
    cosh, cosh_ = _both(unary.cosh)
    asinh, asinh_ = _both(unary.asinh)
    arcsinh = asinh
    acosh, acosh_ = _both(unary.acosh)
    arccosh = acosh
    atanh, atanh_ = _both(unary.atanh)
    arctanh = atanh
    erfc, erfc_ = _both(unary.erfc)
    erfinv, erfinv_ = _both(unary.erfinv)
    lgamma, lgamma_ = _both(unary.lgamma)
    digamma, digamma_ = _both(unary.digamma)
    logit, logit_ = _both(unary.logit)
    sinc, sinc_ = _both(unary.sinc)
    deg2rad, deg2rad_ = _both(unary.deg2rad)
    rad2deg, rad2deg_ = _both(unary.rad2deg)
    nan_to_num, nan_to_num_ = _both(unary.nan_to_num)
    signbit = comparison.signbit
    isposinf = comparison.isposinf
    isreal = comparison.isreal
    isneginf = comparison.isneginf
    relu = activations.relu
    relu_ = activations.relu_
    sigmoid, sigmoid_ = _both(activations.sigmoid)
    tanh, tanh_ = _both(activations.tanh)
    softmax = softmax_ops.softmax
    log_softmax = softmax_ops.log_softmax

    eq, eq_ = _both(comparison.eq)
    ne, ne_ = _both(comparison.ne)
    not_equal = ne
    lt, lt_ = _both(comparison.lt)
    less = lt
    le, le_ = _both(comparison.le)
    less_equal = le
    gt, gt_ = _both(comparison.gt)
    greater = gt
    ge, ge_ = _both(comparison.ge)
    greater_equal = ge
    bitwise_and, bitwise_and_ = _both(bitwise.bitwise_and)
    bitwise_or, bitwise_or_ = _both(bitwise.bitwise_or)
    bitwise_xor, bitwise_xor_ = _both(bitwise.bitwise_xor)
    bitwise_not, bitwise_not_ = _both(bitwise.bitwise_not)
    __invert__ = bitwise_not
    logical_and, logical_and_ = _both(bitwise.logical_and)
    logical_or, logical_or_ = _both(bitwise.logical_or)
    logical_not, logical_not_ = _both(bitwise.logical_not)
    isnan = comparison.isnan
    isinf = comparison.isinf
    isfinite = comparison.isfinite
    isclose = comparison.isclose
    allclose = comparison.allclose
    equal = comparison.equal
    where = comparison.where_method
    masked_fill, masked_fill_ = _both(comparison.masked_fill)

    sum = reductions.sum
    sum_to_size = reductions.sum_to_size
    mean = reductions.mean
    var = statistics.var
    std = statistics.std
    norm = norms.norm
    logsumexp = reductions.logsumexp
    amax = reductions.amax
    amin = reductions.amin
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    any = reductions.any
    all = reductions.all
    count_nonzero = reductions.count_nonzero
    nansum = reductions.nansum
    nanmean = reductions.nanmean
    aminmax = reductions.aminmax
    cov = statistics.cov
    corrcoef = statistics.corrcoef

    prod = scans.prod
    cumsum, cumsum_ = _both(scans.cumsum)
    cumprod, cumprod_ = _both(scans.cumprod)
    logcumsumexp = scans.logcumsumexp
    cummax = scans.cummax
    cummin = scans.cummin
    diff = scans.diff
    sort = sorting.sort
    argsort = sorting.argsort
    topk = sorting.topk
    kthvalue = sorting.kthvalue
    median = sorting.median
    nanmedian = sorting.nanmedian
    mode = sorting.mode
    quantile = sorting.quantile
    nanquantile = sorting.nanquantile
    msort = shorthands.msort
    stft = spectrograms.stft
    istft = spectrograms.istft
    cholesky_inverse = tensor_systems.cholesky_inverse
    unique = searching.unique
    unique_consecutive = searching.unique_consecutive
    bincount = searching.bincount
    histc = searching.histc

    matmul = products.matmul
    mm = products.mm
    bmm = products.bmm
    dot = vectors.dot
    outer = vectors.outer
    mv = products.mv
    addmv, addmv_ = _both(products.addmv)
    addmm, addmm_ = _both(products.addmm)
    baddbmm, baddbmm_ = _both(products.baddbmm)
    addbmm, addbmm_ = _both(products.addbmm)
    addr, addr_ = _both(products.addr)
    inner = vectors.inner
    kron = vectors.kron
    cross = vectors.cross
    dist = vectors.dist
    renorm, renorm_ = _both(norms.renorm)

    _real = complex_numbers.real
    _imag = complex_numbers.imag
    conj = complex_numbers.conj
    conj_physical = complex_numbers.conj_physical
    resolve_conj = complex_numbers.resolve_conj
    adjoint = complex_numbers.adjoint
    angle = complex_numbers.angle
    sgn = complex_numbers.sgn
    vdot = vectors.vdot

    det = matrix_functions.det
    matrix_exp = matrix_functions.matrix_exp
    matrix_power = matrix_functions.matrix_power
    pinverse = matrix_functions.pinverse
    svd = matrix_functions.svd
    cholesky_solve = solvers.cholesky_solve
    inverse = solvers.inverse
    logdet = solvers.logdet
    slogdet = solvers.slogdet

    to_dense = coo_ops.to_dense
    to_sparse = to_sparse_coo = coo_ops.to_sparse
    sparse_mask = coo_ops.sparse_mask
    sparse_dim = coo_ops.sparse_dim
    dense_dim = coo_ops.dense_dim
    coalesce = coo_ops.sparse_only("coalesce", "The entries in order, with repeated ones summed.")
    is_coalesced = coo_ops.sparse_only("is_coalesced", "Whether `coalesce` has nothing to do.")
    indices = coo_ops.sparse_only("indices", "A coalesced tensor's (sparse dims, entries) indices.")
    values = coo_ops.sparse_only("values", "A coalesced tensor's (entries, *dense dims) values.")
    _indices = coo_ops.sparse_only("_indices", "The indices, coalesced or not.")
    _values = coo_ops.sparse_only("_values", "The values, coalesced or not, with no history.")
    _nnz = coo_ops.sparse_only("_nnz", "The number of entries.")

    __pos__ = casts.itself
    __hash__ = object.__hash__
    __eq__ = _operator(comparison.eq)  # type: ignore[assignment]
    __ne__ = _operator(comparison.ne)  # type: ignore[assignment]
    __lt__ = _operator(comparison.lt)
    __le__ = _operator(comparison.le)
    __gt__ = _operator(comparison.gt)
    __ge__ = _operator(comparison.ge)
    __matmul__ = _operator(products.matmul)
    __add__, __radd__, __iadd__ = _operators(arithmetic.add, add_)
    __sub__, __rsub__, __isub__ = _operators(arithmetic.sub, sub_)
    __mul__, __rmul__, __imul__ = _operators(arithmetic.mul, mul_)
    __truediv__, __rtruediv__, __itruediv__ = _operators(arithmetic.div, div_)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(arithmetic.floor_divide, floor_divide_)
    __mod__, __rmod__, __imod__ = _operators(arithmetic.remainder, remainder_)
    __pow__, __rpow__, __ipow__ = _operators(arithmetic.pow, pow_)
    __xor__, __rxor__, __ixor__ = _operators(bitwise.bitwise_xor, bitwise_xor_)
    __and__, __rand__, __iand__ = _operators(bitwise.bitwise_and, bitwise_and_)
    __or__, __ror__, __ior__ = _operators(bitwise.bitwise_or, bitwise_or_)
    __lshift__, __rlshift__, __ilshift__ = _operators(
        bitwise.bitwise_left_shift, bitwise_left_shift_
    )
    __rshift__, __rrshift__, __irshift__ = _operators(
        bitwise.bitwise_right_shift, bitwise_right_shift_
    )


def install_methods() -> None:
    for name, method in vars(Methods).items():
        if callable(method):
            setattr(Tensor, name, method)
