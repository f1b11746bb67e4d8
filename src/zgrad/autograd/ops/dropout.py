"""Dropout. The mask is never stored: its seed makes it again."""

from zgrad.autograd.generator import default_generator
from zgrad.autograd.ops.checks import array_of, check_floats, check_probability
from zgrad.autograd.ops.inplace import in_place
from zgrad.autograd.tape import record
from zgrad.autograd.tensor import Tensor
from zgrad.backends import kernels


def drop(input: Tensor, probability: float, seed: int) -> Tensor:
    """Linear in `input`, and its own gradient rule."""
    result = kernels.dropout(input._array, probability, seed)
    return record("dropout", result, drop, input, probability, seed)


_drop_ = in_place(drop, saves_operands=False)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """While training, zero each element with probability `p`, and scale the rest by 1 / (1 - p)."""
    array_of("dropout", input)
    check_probability("dropout", p)
    if not training or p == 0:
        return input
    check_floats("dropout", input)
    return (_drop_ if inplace else drop)(input, p, default_generator._next_key())
