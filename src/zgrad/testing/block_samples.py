"""Records of further activations, losses, attention, scans and quantisation."""

from zgrad.testing.op_records import Op

OPS: list[Op] = []
