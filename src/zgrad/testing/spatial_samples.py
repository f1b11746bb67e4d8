"""Records of convolution, pooling, their norms and the recurrent ops."""

from zgrad.testing.op_records import Op

OPS: list[Op] = []
