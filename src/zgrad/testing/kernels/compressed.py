"""Arguments for the kernels of compressed matrices, and those kernels in plain Python."""

import math
from typing import Any

import numpy as np

from zgrad.backends.compressed import FORMATS, CompressedMatrix
from zgrad.backends.kernels.quantized import BLOCK
from zgrad.backends.storage import Array, adopt
from zgrad.testing.kernels.draws import Draws


def compressed(values: Array, format: str) -> CompressedMatrix:
    matrix = CompressedMatrix.blank(format, *values.shape)
    matrix.store(0, adopt(np.ascontiguousarray(values)))
    return matrix


def _matrix(draw: Draws, rows: int, width: int) -> tuple[Array, Array | None]:
    matrix = compressed(draw.floats((rows, width), -1, 1), draw.choice(list(FORMATS)))
    return matrix.codes, matrix.scales


def sample_matmul(draw: Draws) -> tuple[Any, ...]:
    long_dim, transposed = draw.integer(0, 7), draw.flag()
    m, k, n = (draw.size(700 if dim == long_dim else 40) for dim in range(3))
    m = m if draw.flag() else draw.size(18)  # as few as generation has
    rows, width = (n, k) if transposed else (k, n)
    bias = draw.floats((n,)) if draw.flag() else None
    return draw.floats((m, k), -1, 1), *_matrix(draw, rows, width), bias, width, transposed


def sample_expand_rows(draw: Draws) -> tuple[Any, ...]:
    rows, width = draw.size(40, 1), draw.size(100)
    return *_matrix(draw, rows, width), draw.integers(draw.shape(2), 0, rows), width


def _row(codes: Array, scales: Array | None, row: int, width: int) -> list[float]:
    stored = codes[row].tolist()
    if scales is None:
        return list(stored)

    def code(column: int) -> int:
        if codes.dtype == np.int8:
            return int(stored[column])
        block, place = divmod(column, BLOCK)
        half, byte = divmod(place, BLOCK // 2)
        return divmod(int(stored[block * BLOCK // 2 + byte]), 16)[1 - half] - 8

    return [code(column) * float(scales[row, column // BLOCK]) for column in range(width)]


def plain_expand_rows(codes: Array, scales: Array | None, ids: Array, width: int) -> list[float]:
    return [value for row in ids.ravel().tolist() for value in _row(codes, scales, row, width)]


def plain_matmul(
    x: Array, codes: Array, scales: Array | None, bias: Array | None, width: int, transposed: bool
) -> list[float]:
    rows = [_row(codes, scales, row, width) for row in range(len(codes))]
    columns = rows if transposed else [[row[j] for row in rows] for j in range(width)]
    return [
        math.fsum(a * b for a, b in zip(left, column, strict=True))
        + (0 if bias is None else float(bias[j]))
        for left in x.tolist()
        for j, column in enumerate(columns)
    ]
