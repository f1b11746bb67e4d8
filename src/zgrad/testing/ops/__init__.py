"""A record of every op: its samples, and the calls that it must refuse."""

from zgrad.testing.ops import (
    bits,
    complex_numbers,
    creation,
    elementwise,
    indexing,
    linalg,
    nn,
    primitives,
    products,
    quantization,
    reductions,
    shapes,
    shorthands,
    special,
)

OPS = [
    *creation.OPS,
    *elementwise.OPS,
    *complex_numbers.OPS,
    *shapes.OPS,
    *indexing.OPS,
    *reductions.OPS,
    *products.OPS,
    *linalg.OPS,
    *shorthands.OPS,
    *special.OPS,
    *bits.OPS,
    *primitives.OPS,
    *quantization.OPS,
    *nn.OPS,
]
