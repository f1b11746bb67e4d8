"""The table of Tensor's methods.

The ops import Tensor, so Tensor cannot import them. They are listed here instead, and copied onto
it at import; a type checker sees this class as Tensor's base. operators.py has the rest.
"""

from typing import Any

from zgrad.autograd import copying, dlpack, engine, interop, printing, tensor_types
from zgrad.autograd.operators import Operators
from zgrad.autograd.ops import (
    activations,
    arithmetic,
    bits,
    comparison,
    complex_numbers,
    conversion,
    creation,
    diagonals,
    distributions,
    indexing,
    inplace,
    joining,
    matrices,
    matrix_functions,
    normalization,
    pairwise,
    picking,
    products,
    random,
    rearranging,
    reductions,
    scans,
    scattering,
    searching,
    selection,
    solving,
    sorting,
    sparse,
    statistics,
    transcendental,
    unary,
    views,
    windows,
)
from zgrad.autograd.tensor import Tensor
from zgrad.backends import dtypes


class Methods(Operators):
    def __init__(self: Any, *args: Any) -> None:
        tensor_types.construct(self, *args)

    __repr__ = printing.represent
    __format__ = printing.format_tensor
    __reduce__ = copying.reduce_for_pickle
    __deepcopy__ = copying.deep_copy
    _copy_values = copying.copy_values
    __array__ = interop.as_array
    __dlpack__ = dlpack.export
    __dlpack_device__ = dlpack.device_of
    __bool__ = interop.as_bool
    __float__ = interop.as_float
    __int__ = interop.as_int
    __complex__ = interop.as_complex
    __index__ = interop.as_index
    __contains__ = comparison.contains
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem

    backward = engine.tensor_backward
    item = interop.item
    tolist = interop.tolist
    numpy = interop.numpy

    to = conversion.to
    type = tensor_types.with_type
    type_as = conversion.type_as
    cpu = conversion.itself
    clone = conversion.clone
    contiguous = conversion.contiguous
    detach = conversion.detach
    detach_ = conversion.detach_
    bool = conversion.caster(dtypes.bool_)
    byte = conversion.caster(dtypes.uint8)
    char = conversion.caster(dtypes.int8)
    short = conversion.caster(dtypes.int16)
    int = conversion.caster(dtypes.int32)
    long = conversion.caster(dtypes.int64)
    half = conversion.caster(dtypes.float16)
    bfloat16 = conversion.caster(dtypes.bfloat16)
    float = conversion.caster(dtypes.float32)
    double = conversion.caster(dtypes.float64)
    cfloat = conversion.caster(dtypes.complex64)
    cdouble = conversion.caster(dtypes.complex128)

    new = tensor_types.new
    new_tensor = creation.defaulting_to_own_dtype(creation.tensor)
    new_empty = creation.defaulting_to_own_dtype(creation.empty)
    new_zeros = creation.defaulting_to_own_dtype(creation.zeros)
    new_ones = creation.defaulting_to_own_dtype(creation.ones)
    new_full = creation.defaulting_to_own_dtype(creation.full)
    bernoulli = random.bernoulli
    multinomial = random.multinomial
    uniform_ = random.uniform_
    normal_ = random.normal_
    random_ = distributions.random_
    bernoulli_ = distributions.bernoulli_
    geometric_ = distributions.geometric_
    exponential_ = distributions.exponential_
    log_normal_ = distributions.log_normal_
    cauchy_ = distributions.cauchy_
    copy_ = inplace.copy_
    fill_ = inplace.fill_
    zero_ = inplace.zero_
    fill_diagonal_ = diagonals.fill_diagonal_

    ndimension = Tensor.dim
    nelement = Tensor.numel
    size = views.size
    stride = views.stride
    view = views.view
    view_as = views.view_as
    reshape = views.reshape
    reshape_as = views.reshape_as
    flatten = views.flatten
    unflatten = views.unflatten
    squeeze = views.squeeze
    unsqueeze = views.unsqueeze
    permute = views.permute
    transpose = swapaxes = swapdims = views.transpose
    t = views.t
    movedim = moveaxis = views.movedim
    expand = views.expand
    expand_as = views.expand_as
    broadcast_to = views.broadcast_to
    split = joining.split
    chunk = joining.chunk
    unbind = joining.unbind
    repeat = joining.repeat
    repeat_interleave = joining.repeat_interleave
    roll = rearranging.roll
    tile = rearranging.tile
    ravel = rearranging.ravel
    flipud = rearranging.flipud
    fliplr = rearranging.fliplr
    rot90 = rearranging.rot90
    tensor_split = rearranging.tensor_split
    hsplit = rearranging.hsplit
    vsplit = rearranging.vsplit
    unfold = windows.unfold
    diagonal = diagonals.diagonal
    diag = diagonals.diag
    diag_embed = diagonals.diag_embed
    diagflat = diagonals.diagflat
    trace = diagonals.trace

    nonzero = indexing.nonzero
    argwhere = searching.argwhere
    take = picking.take
    take_along_dim = picking.take_along_dim
    masked_select = picking.masked_select
    select = selection.select
    narrow = selection.narrow
    index_select = selection.index_select
    gather = selection.gather
    scatter = selection.scatter
    scatter_add = selection.scatter_add
    flip = selection.flip
    tril = selection.tril
    triu = selection.triu
    scatter_reduce = scattering.scatter_reduce
    index_add = scattering.index_add
    index_copy = scattering.index_copy
    index_fill = scattering.index_fill
    index_put = scattering.index_put
    masked_scatter = scattering.masked_scatter
    slice_scatter = scattering.slice_scatter
    select_scatter = scattering.select_scatter

    add = arithmetic.add
    sub = subtract = arithmetic.sub
    mul = multiply = arithmetic.mul
    div = divide = true_divide = arithmetic.div
    floor_divide = arithmetic.floor_divide
    remainder = arithmetic.remainder
    pow = arithmetic.pow
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    clamp = clip = arithmetic.clamp
    lerp = arithmetic.lerp
    addcmul = arithmetic.addcmul
    addcdiv = arithmetic.addcdiv
    atan2 = arctan2 = pairwise.atan2
    hypot = pairwise.hypot
    copysign = pairwise.copysign
    xlogy = pairwise.xlogy
    fmod = pairwise.fmod
    clamp_min = pairwise.clamp_min
    clamp_max = pairwise.clamp_max
    heaviside = pairwise.heaviside
    logical_xor = pairwise.logical_xor
    gcd = pairwise.gcd
    lcm = pairwise.lcm
    logaddexp = pairwise.logaddexp
    fmax = pairwise.fmax
    fmin = pairwise.fmin
    bitwise_left_shift = bits.bitwise_left_shift
    bitwise_right_shift = bits.bitwise_right_shift

    neg = negative = __neg__ = unary.neg
    abs = absolute = __abs__ = unary.abs
    sign = unary.sign
    floor = unary.floor
    ceil = unary.ceil
    round = unary.round
    exp = unary.exp
    expm1 = unary.expm1
    log = unary.log
    log1p = unary.log1p
    sqrt = unary.sqrt
    rsqrt = unary.rsqrt
    square = unary.square
    reciprocal = unary.reciprocal
    sin = unary.sin
    cos = unary.cos
    erf = unary.erf
    trunc = fix = transcendental.trunc
    frac = transcendental.frac
    exp2 = transcendental.exp2
    log2 = transcendental.log2
    log10 = transcendental.log10
    tan = transcendental.tan
    asin = arcsin = transcendental.asin
    acos = arccos = transcendental.acos
    atan = arctan = transcendental.atan
    sinh = transcendental.sinh
    cosh = transcendental.cosh
    asinh = arcsinh = transcendental.asinh
    acosh = arccosh = transcendental.acosh
    atanh = arctanh = transcendental.atanh
    erfc = transcendental.erfc
    erfinv = transcendental.erfinv
    lgamma = transcendental.lgamma
    digamma = transcendental.digamma
    logit = transcendental.logit
    sinc = transcendental.sinc
    deg2rad = transcendental.deg2rad
    rad2deg = transcendental.rad2deg
    nan_to_num = transcendental.nan_to_num
    signbit = transcendental.signbit
    isposinf = transcendental.isposinf
    isreal = transcendental.isreal
    isneginf = transcendental.isneginf
    relu = activations.relu
    sigmoid = activations.sigmoid
    tanh = activations.tanh
    softmax = normalization.softmax
    log_softmax = normalization.log_softmax

    eq = comparison.eq
    ne = not_equal = comparison.ne
    lt = less = comparison.lt
    le = less_equal = comparison.le
    gt = greater = comparison.gt
    ge = greater_equal = comparison.ge
    bitwise_and = comparison.bitwise_and
    bitwise_or = comparison.bitwise_or
    bitwise_xor = comparison.bitwise_xor
    bitwise_not = __invert__ = comparison.bitwise_not
    logical_and = comparison.logical_and
    logical_or = comparison.logical_or
    logical_not = comparison.logical_not
    isnan = comparison.isnan
    isinf = comparison.isinf
    isfinite = comparison.isfinite
    isclose = comparison.isclose
    allclose = comparison.allclose
    equal = comparison.equal
    where = comparison.where_method
    masked_fill = comparison.masked_fill

    sum = reductions.sum
    sum_to_size = reductions.sum_to_size
    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    norm = reductions.norm
    logsumexp = reductions.logsumexp
    amax = reductions.amax
    amin = reductions.amin
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    any = reductions.any
    all = reductions.all
    count_nonzero = statistics.count_nonzero
    nansum = statistics.nansum
    nanmean = statistics.nanmean
    aminmax = statistics.aminmax
    cov = statistics.cov
    corrcoef = statistics.corrcoef

    prod = scans.prod
    cumsum = scans.cumsum
    cumprod = scans.cumprod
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
    unique = searching.unique
    unique_consecutive = searching.unique_consecutive
    bincount = searching.bincount
    histc = searching.histc

    matmul = products.matmul
    mm = products.mm
    bmm = products.bmm
    dot = products.dot
    outer = products.outer
    mv = matrices.mv
    addmv = matrices.addmv
    addmm = matrices.addmm
    baddbmm = matrices.baddbmm
    addbmm = matrices.addbmm
    addr = matrices.addr
    inner = matrices.inner
    kron = matrices.kron
    cross = matrices.cross
    dist = matrices.dist
    renorm = matrices.renorm

    _real = complex_numbers.real
    _imag = complex_numbers.imag
    conj = complex_numbers.conj
    conj_physical = complex_numbers.conj_physical
    resolve_conj = complex_numbers.resolve_conj
    adjoint = complex_numbers.adjoint
    angle = complex_numbers.angle
    sgn = complex_numbers.sgn
    vdot = products.vdot

    det = matrix_functions.det
    matrix_exp = matrix_functions.matrix_exp
    matrix_power = matrix_functions.matrix_power
    pinverse = matrix_functions.pinverse
    svd = matrix_functions.svd
    cholesky_solve = solving.cholesky_solve
    inverse = solving.inverse
    logdet = solving.logdet
    slogdet = solving.slogdet

    to_dense = sparse.to_dense
    to_sparse = to_sparse_coo = sparse.to_sparse
    sparse_mask = sparse.sparse_mask
    sparse_dim = sparse.sparse_dim
    dense_dim = sparse.dense_dim
    coalesce = sparse.sparse_only("coalesce", "The entries in order, with repeated ones summed.")
    is_coalesced = sparse.sparse_only("is_coalesced", "Whether `coalesce` has nothing to do.")
    indices = sparse.sparse_only("indices", "A coalesced tensor's (sparse dims, entries) indices.")
    values = sparse.sparse_only("values", "A coalesced tensor's (entries, *dense dims) values.")
    _indices = sparse.sparse_only("_indices", "The indices, coalesced or not.")
    _values = sparse.sparse_only("_values", "The values, coalesced or not, with no history.")
    _nnz = sparse.sparse_only("_nnz", "The number of entries.")


def install_methods() -> None:
    for name, method in (vars(Operators) | vars(Methods)).items():
        if callable(method):
            setattr(Tensor, name, method)
