"""`zgrad.primitives`: array ops that PyTorch lacks, in the general forms that XLA and ggml have."""

from zgrad.autograd.ops.contraction import dot_general
from zgrad.autograd.ops.padding import pad_general
from zgrad.autograd.ops.windows import reduce_window, select_and_scatter

__all__ = ["dot_general", "pad_general", "reduce_window", "select_and_scatter"]
