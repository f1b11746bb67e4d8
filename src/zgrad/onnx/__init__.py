"""Export to ONNX, which IBM Z's inference tools and ONNX Runtime take."""

from zgrad.onnx.exporting import export
from zgrad.onnx.trace import is_in_onnx_export

__all__ = ["export", "is_in_onnx_export"]
