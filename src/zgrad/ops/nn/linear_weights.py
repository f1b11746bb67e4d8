"""A linear layer's weight, dense or compressed, and the products that take either form."""

from typing import cast

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.dtypes import DType
from zgrad.backends.int8_matrix import FrozenMatrix, Int8Matrix, Rounding
from zgrad.backends.storage import Array
from zgrad.core.compressed_tensor import CompressedTensor
from zgrad.core.tensor import Tensor
from zgrad.ops.linalg.products import operand_or_blank

Weight = Tensor | FrozenMatrix
Matrix = Array | FrozenMatrix | Int8Matrix


def held(weight: Tensor) -> Weight:
    """What an op saves of a weight."""
    return weight._matrix if isinstance(weight, CompressedTensor) else weight


def as_tensor(weight: Weight) -> Tensor:
    """The inverse of `held`."""
    return weight if isinstance(weight, Tensor) else CompressedTensor(weight)


def matrix_of(weight: Weight, rounding: Rounding | None) -> Matrix:
    """What the products below take of a weight."""
    weight = held(weight) if isinstance(weight, Tensor) else weight
    values = weight._array if isinstance(weight, Tensor) else weight
    return Int8Matrix(values, rounding) if rounding else values


def linear_product(x: Array, weight: Matrix, bias: Array | None = None) -> Array:
    """`x @ weight.T + bias`, in the dtype of `x`."""
    if not isinstance(weight, np.ndarray):
        return weight.T.multiplying(x, bias)
    return kernels.linear(x, weight, bias)


def gradient_product(grad: Array, factor: Matrix, dtype: DType | None = None) -> Array:
    """`grad @ factor` as a kernel of backward, which an accelerator scales if it takes it.

    `dtype` may ask for a result that is wider than `grad`.
    """
    if not isinstance(factor, np.ndarray):
        return factor.multiplying(grad)
    shape = len(grad), factor.shape[1]
    blank = operand_or_blank(None, shape, grad.dtype if dtype is None else dtype._numpy)
    return cast(Array, kernels.grad_matmul(grad, blank, factor.T, True, False)[0])
