"""The table of ops' ONNX forms, a file for each family."""

from zgrad.onnx.forms import creation, elementwise, indexing, layers, reductions, shapes, spatial

__all__ = ["creation", "elementwise", "indexing", "layers", "reductions", "shapes", "spatial"]
