"""The table of Tensor's methods.

The ops import Tensor, so Tensor cannot import them. They are listed here instead, and copied onto
it at import; a type checker sees this class as Tensor's base.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from zgrad.autograd import dlpack, engine, interop, printing
from zgrad.autograd._staged_methods import StagedMethods
from zgrad.autograd.ops import (
    activations,
    arithmetic,
    comparison,
    conversion,
    creation,
    diagonals,
    indexing,
    inplace,
    joining,
    normalization,
    products,
    random,
    rearranging,
    reductions,
    scans,
    scattering,
    selection,
    sorting,
    unary,
    views,
    windows,
)
from zgrad.autograd.ops.inplace import in_place
from zgrad.autograd.ops.promotion import Operand, is_operand
from zgrad.autograd.tensor import Tensor
from zgrad.backends import dtypes

Operator = Callable[[Any, Operand], Tensor]


def _operator(op: Callable[..., Tensor]) -> Operator:
    def method(self: Tensor, other: Any) -> Any:
        if is_operand(other):
            return op(self, other)
        if isinstance(other, np.ndarray):
            return op(self, creation.as_tensor(other))
        return NotImplemented  # a foreign type may have an operator of its own

    return method


def _reflected(op: Callable[..., Tensor]) -> Operator:
    return _operator(lambda self, other: op(other, self))


class Methods(StagedMethods):
    def __init__(self: Any, *args: Any) -> None:
        creation.construct(self, *args)

    __hash__ = object.__hash__
    __repr__ = printing.represent
    __format__ = printing.format_tensor
    __reduce__ = interop.reduce_for_pickle
    __deepcopy__ = interop.deep_copy
    __array__ = interop.as_array
    __dlpack__ = dlpack.export
    __dlpack_device__ = dlpack.device_of
    __bool__ = interop.as_bool
    __float__ = interop.as_float
    __int__ = interop.as_int
    __index__ = interop.as_index
    __contains__ = comparison.contains
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem

    backward = engine.tensor_backward
    item = interop.item
    tolist = interop.tolist
    numpy = interop.numpy

    to = conversion.to
    type = conversion.with_type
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

    new_tensor = creation.defaulting_to_own_dtype(creation.tensor)
    new_empty = creation.defaulting_to_own_dtype(creation.empty)
    new_zeros = creation.defaulting_to_own_dtype(creation.zeros)
    new_ones = creation.defaulting_to_own_dtype(creation.ones)
    new_full = creation.defaulting_to_own_dtype(creation.full)
    bernoulli = random.bernoulli
    multinomial = random.multinomial
    uniform_ = random.uniform_
    normal_ = random.normal_
    copy_ = inplace.copy_
    fill_ = inplace.fill_
    zero_ = inplace.zero_
    fill_diagonal_ = diagonals.fill_diagonal_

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
    transpose = views.transpose
    t = views.t
    movedim = views.movedim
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
    unfold = windows.unfold
    diagonal = diagonals.diagonal
    diag = diagonals.diag
    diag_embed = diagonals.diag_embed
    diagflat = diagonals.diagflat
    trace = diagonals.trace

    nonzero = indexing.nonzero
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
    sub = arithmetic.sub
    mul = arithmetic.mul
    div = arithmetic.div
    floor_divide = arithmetic.floor_divide
    remainder = arithmetic.remainder
    pow = arithmetic.pow
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    clamp = clip = arithmetic.clamp
    lerp = arithmetic.lerp
    addcmul = arithmetic.addcmul
    addcdiv = arithmetic.addcdiv

    neg = __neg__ = unary.neg
    abs = __abs__ = unary.abs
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
    relu = activations.relu
    sigmoid = activations.sigmoid
    tanh = activations.tanh
    softmax = normalization.softmax
    log_softmax = normalization.log_softmax

    eq = comparison.eq
    ne = comparison.ne
    lt = comparison.lt
    le = comparison.le
    gt = comparison.gt
    ge = comparison.ge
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

    matmul = products.matmul
    mm = products.mm
    bmm = products.bmm
    dot = products.dot
    outer = products.outer

    add_ = inplace.add_
    sub_ = inplace.sub_
    mul_ = inplace.mul_
    div_ = inplace.div_
    relu_ = activations.relu_
    floor_divide_ = in_place(arithmetic.floor_divide)
    remainder_ = in_place(arithmetic.remainder)
    pow_ = in_place(arithmetic.pow)
    clamp_ = in_place(arithmetic.clamp)
    lerp_ = in_place(arithmetic.lerp)
    addcmul_ = in_place(arithmetic.addcmul)
    addcdiv_ = in_place(arithmetic.addcdiv)
    neg_ = in_place(unary.neg)
    abs_ = in_place(unary.abs)
    sign_ = in_place(unary.sign)
    floor_ = in_place(unary.floor)
    ceil_ = in_place(unary.ceil)
    round_ = in_place(unary.round)
    exp_ = in_place(unary.exp)
    expm1_ = in_place(unary.expm1)
    log_ = in_place(unary.log)
    log1p_ = in_place(unary.log1p)
    sqrt_ = in_place(unary.sqrt)
    rsqrt_ = in_place(unary.rsqrt)
    square_ = in_place(unary.square)
    reciprocal_ = in_place(unary.reciprocal)
    sin_ = in_place(unary.sin)
    cos_ = in_place(unary.cos)
    erf_ = in_place(unary.erf)
    sigmoid_ = in_place(activations.sigmoid)
    tanh_ = in_place(activations.tanh)
    bitwise_and_ = in_place(comparison.bitwise_and)
    bitwise_or_ = in_place(comparison.bitwise_or)
    bitwise_xor_ = in_place(comparison.bitwise_xor)
    masked_fill_ = in_place(comparison.masked_fill)
    scatter_ = in_place(selection.scatter)
    scatter_add_ = in_place(selection.scatter_add)
    tril_ = in_place(selection.tril)
    triu_ = in_place(selection.triu)
    scatter_reduce_ = in_place(scattering.scatter_reduce)
    index_add_ = in_place(scattering.index_add)
    index_copy_ = in_place(scattering.index_copy)
    index_fill_ = in_place(scattering.index_fill)
    index_put_ = in_place(scattering.index_put)
    masked_scatter_ = in_place(scattering.masked_scatter)
    cumsum_ = in_place(scans.cumsum)
    cumprod_ = in_place(scans.cumprod)

    __pos__ = conversion.itself
    __eq__ = _operator(comparison.eq)  # type: ignore[assignment]
    __ne__ = _operator(comparison.ne)  # type: ignore[assignment]
    __lt__ = _operator(comparison.lt)
    __le__ = _operator(comparison.le)
    __gt__ = _operator(comparison.gt)
    __ge__ = _operator(comparison.ge)
    __matmul__ = _operator(products.matmul)
    __add__ = _operator(arithmetic.add)
    __radd__ = _reflected(arithmetic.add)
    __iadd__ = _operator(add_)
    __sub__ = _operator(arithmetic.sub)
    __rsub__ = _reflected(arithmetic.sub)
    __isub__ = _operator(sub_)
    __mul__ = _operator(arithmetic.mul)
    __rmul__ = _reflected(arithmetic.mul)
    __imul__ = _operator(mul_)
    __truediv__ = _operator(arithmetic.div)
    __rtruediv__ = _reflected(arithmetic.div)
    __itruediv__ = _operator(div_)
    __floordiv__ = _operator(arithmetic.floor_divide)
    __rfloordiv__ = _reflected(arithmetic.floor_divide)
    __ifloordiv__ = _operator(floor_divide_)
    __mod__ = _operator(arithmetic.remainder)
    __rmod__ = _reflected(arithmetic.remainder)
    __imod__ = _operator(remainder_)
    __pow__ = _operator(arithmetic.pow)
    __rpow__ = _reflected(arithmetic.pow)
    __ipow__ = _operator(pow_)
    __xor__ = _operator(comparison.bitwise_xor)
    __rxor__ = _reflected(comparison.bitwise_xor)
    __ixor__ = _operator(bitwise_xor_)
    __and__ = _operator(comparison.bitwise_and)
    __rand__ = _reflected(comparison.bitwise_and)
    __iand__ = _operator(bitwise_and_)
    __or__ = _operator(comparison.bitwise_or)
    __ror__ = _reflected(comparison.bitwise_or)
    __ior__ = _operator(bitwise_or_)


def install_methods() -> None:
    for name, method in (vars(StagedMethods) | vars(Methods)).items():
        if callable(method):
            setattr(Tensor, name, method)
