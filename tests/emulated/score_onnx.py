"""Usage: score_onnx.py RUN FILE. Compares a byte model's ONNX file with its run."""

import sys
from pathlib import Path

import zgrad
from zgrad.training import load_run

sys.path.append(str(Path(__file__).parents[1]))
from onnx_runtime import Exported

model, ids = load_run(sys.argv[1]).load(), zgrad.tensor([list(b"pack my"), list(b"box, or")])
Exported(sys.argv[2]).assert_agrees(lambda *x: model(*x).logits, ids, zgrad.ones_like(ids))
print("The scores agree.")
