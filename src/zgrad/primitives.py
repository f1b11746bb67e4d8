"""Array ops that PyTorch lacks, in the general forms that XLA and ggml have."""

from zgrad.autograd.ops.barriers import optimization_barrier, scheduling_barrier
from zgrad.autograd.ops.bits import (
    bit_count,
    compare_total_order,
    leading_zeros,
    random_bits,
    reduce_bitwise,
    shift_right_arithmetic,
    shift_right_logical,
)
from zgrad.autograd.ops.contraction import dot_general
from zgrad.autograd.ops.padding import pad_general
from zgrad.autograd.ops.picking import mask_above_diagonal, set_rows, strided_update
from zgrad.autograd.ops.reshaping import broadcast_in_dim, sum_tiles
from zgrad.autograd.ops.sequences import iota
from zgrad.autograd.ops.slices import (
    dynamic_slice,
    dynamic_update_slice,
    gather_slices,
    scatter_slices,
)
from zgrad.autograd.ops.statistics import count_equal
from zgrad.autograd.ops.windows import reduce_window, select_and_scatter

__all__ = [
    "bit_count",
    "broadcast_in_dim",
    "compare_total_order",
    "count_equal",
    "dot_general",
    "dynamic_slice",
    "dynamic_update_slice",
    "gather_slices",
    "iota",
    "leading_zeros",
    "mask_above_diagonal",
    "optimization_barrier",
    "pad_general",
    "random_bits",
    "reduce_bitwise",
    "reduce_window",
    "scatter_slices",
    "scheduling_barrier",
    "select_and_scatter",
    "set_rows",
    "shift_right_arithmetic",
    "shift_right_logical",
    "strided_update",
    "sum_tiles",
]
