"""Array ops that PyTorch lacks, in the general forms that XLA and ggml have."""

from zgrad.ops.linalg.contraction import dot_general
from zgrad.ops.primitives.barriers import optimization_barrier, scheduling_barrier
from zgrad.ops.primitives.bits import (
    bit_count,
    compare_total_order,
    leading_zeros,
    random_bits,
    reduce_bitwise,
)
from zgrad.ops.primitives.reduce_window import reduce_window, select_and_scatter
from zgrad.ops.primitives.shapes import broadcast_in_dim, iota, pad_general, sum_tiles
from zgrad.ops.primitives.slices import (
    dynamic_slice,
    dynamic_update_slice,
    gather_slices,
    scatter_slices,
)
from zgrad.ops.primitives.updates import mask_above_diagonal, set_rows, strided_update
from zgrad.ops.tensor.elementwise.bitwise import shift_right_arithmetic, shift_right_logical
from zgrad.ops.tensor.reductions import count_equal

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
