"""Records of further tensor ops."""

from zgrad.testing.op_records import Op

OPS: list[Op] = []
