"""Records of the complex, Fourier, linear-algebra and sparse ops."""

from zgrad.testing.op_records import Op

OPS: list[Op] = []
