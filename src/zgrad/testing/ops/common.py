"""Shapes and calls that the records of several families use."""

from zgrad.testing.ops.records import Call, below, positive, real

SHAPES_OF_ONE = [(), (5,), (2, 3), (0, 2)]
SHAPES_OF_TWO = [((2, 3), (2, 3)), ((2, 1), (3,)), ((), (2,)), ((2,), ()), ((0, 2), (1, 2))]
NOT_A_TENSOR = Call([1.0, 2.0])
BAD_DIMS = [Call(real(2, 3), 2), Call(real(2, 3), -3), Call(real(2, 3), 0.5)]

UNARY = [Call(real(*shape)) for shape in SHAPES_OF_ONE]
INTEGERS = [Call(below(9, 2, 3, low=1))]
BINARY = [Call(real(*a), positive(*b)) for a, b in SHAPES_OF_TWO]
REPEATED_DIM = [Call(real(2, 3), (0, -2))]
