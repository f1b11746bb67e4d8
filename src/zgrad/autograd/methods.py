"""The table of Tensor's methods.

The ops import Tensor, so Tensor cannot import them. They are listed here instead, and copied onto
it at import; a type checker sees this class as Tensor's base. operators.py has the rest.
"""

from typing import Any

from zgrad.autograd import engine
from zgrad.autograd.operators import Operators
from zgrad.backends import dtypes
from zgrad.core import dlpack, interop, pickling, printing
from zgrad.core.tensor import Tensor
from zgrad.ops import casts
from zgrad.ops.linalg import matrix_functions, products, solvers, vectors
from zgrad.ops.nn import activations
from zgrad.ops.nn import softmax as softmax_ops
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
    sorting,
    statistics,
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
    unary,
)
from zgrad.ops.tensor.indexing import gathering, scattering, subscripts


class Methods(Operators):
    def __init__(self: Any, *args: Any) -> None:
        typed_constructors.construct(self, *args)

    __repr__ = printing.represent
    __format__ = printing.format_tensor
    __reduce__ = pickling.reduce_for_pickle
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
    scatter = scattering.scatter
    scatter_add = scattering.scatter_add
    flip = flips.flip
    tril = diagonals.tril
    triu = diagonals.triu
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
    maximum = extrema.maximum
    minimum = extrema.minimum
    clamp = clip = extrema.clamp
    lerp = arithmetic.lerp
    addcmul = arithmetic.addcmul
    addcdiv = arithmetic.addcdiv
    atan2 = arctan2 = binary.atan2
    hypot = binary.hypot
    copysign = binary.copysign
    xlogy = binary.xlogy
    fmod = binary.fmod
    clamp_min = extrema.clamp_min
    clamp_max = extrema.clamp_max
    heaviside = binary.heaviside
    logical_xor = bitwise.logical_xor
    gcd = arithmetic.gcd
    lcm = arithmetic.lcm
    logaddexp = binary.logaddexp
    fmax = extrema.fmax
    fmin = extrema.fmin
    bitwise_left_shift = bitwise.bitwise_left_shift
    bitwise_right_shift = bitwise.bitwise_right_shift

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
    trunc = fix = unary.trunc
    frac = unary.frac
    exp2 = unary.exp2
    log2 = unary.log2
    log10 = unary.log10
    tan = unary.tan
    asin = arcsin = unary.asin
    acos = arccos = unary.acos
    atan = arctan = unary.atan
    sinh = unary.sinh
    cosh = unary.cosh
    asinh = arcsinh = unary.asinh
    acosh = arccosh = unary.acosh
    atanh = arctanh = unary.atanh
    erfc = unary.erfc
    erfinv = unary.erfinv
    lgamma = unary.lgamma
    digamma = unary.digamma
    logit = unary.logit
    sinc = unary.sinc
    deg2rad = unary.deg2rad
    rad2deg = unary.rad2deg
    nan_to_num = unary.nan_to_num
    signbit = comparison.signbit
    isposinf = comparison.isposinf
    isreal = comparison.isreal
    isneginf = comparison.isneginf
    relu = activations.relu
    sigmoid = activations.sigmoid
    tanh = activations.tanh
    softmax = softmax_ops.softmax
    log_softmax = softmax_ops.log_softmax

    eq = comparison.eq
    ne = not_equal = comparison.ne
    lt = less = comparison.lt
    le = less_equal = comparison.le
    gt = greater = comparison.gt
    ge = greater_equal = comparison.ge
    bitwise_and = bitwise.bitwise_and
    bitwise_or = bitwise.bitwise_or
    bitwise_xor = bitwise.bitwise_xor
    bitwise_not = __invert__ = bitwise.bitwise_not
    logical_and = bitwise.logical_and
    logical_or = bitwise.logical_or
    logical_not = bitwise.logical_not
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
    dot = vectors.dot
    outer = vectors.outer
    mv = products.mv
    addmv = products.addmv
    addmm = products.addmm
    baddbmm = products.baddbmm
    addbmm = products.addbmm
    addr = products.addr
    inner = vectors.inner
    kron = vectors.kron
    cross = vectors.cross
    dist = vectors.dist
    renorm = norms.renorm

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


def install_methods() -> None:
    for name, method in (vars(Operators) | vars(Methods)).items():
        if callable(method):
            setattr(Tensor, name, method)
