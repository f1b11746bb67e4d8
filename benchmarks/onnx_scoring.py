"""ONNX Runtime's time for zgrad's export of a MiniLM classifier, beside PyTorch's exports of it."""

import argparse
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers
from harness.timing import describe_host, markdown

import zgrad
from zgrad.training import load_run

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
SHAPES = ((1, 16), (1, 128), (8, 64), (32, 128))


def exports(folder: Path) -> list[Path]:
    """zgrad's, and those of PyTorch's two exporters."""
    zgrad.models.save(zgrad.models.load(MODEL, num_labels=6), folder / "model")
    paths = [load_run(folder / "model").export("onnx", folder / "zgrad.onnx")]
    peer = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "model").eval()
    example = {name: torch.from_numpy(x) for name, x in batch(2, 9).items()}
    for dynamo in (True, False):
        paths.append(folder / f"torch-{dynamo}.onnx")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                peer,
                (),
                paths[-1],
                kwargs=example,
                input_names=list(INPUTS),
                dynamic_axes={name: {0: "batch", 1: "length"} for name in INPUTS},
                dynamo=dynamo,
                verbose=False,
            )
    return paths


def batch(rows: int, length: int) -> dict[str, np.ndarray]:
    """Every other row ends in padding."""
    ids = np.random.default_rng(0).integers(1000, 20000, (rows, length))
    mask = np.ones_like(ids)
    mask[1::2, length * 3 // 4 :] = 0
    return dict(zip(INPUTS, (ids, mask, np.zeros_like(ids)), strict=True))


def seconds(session: onnxruntime.InferenceSession, inputs: dict[str, np.ndarray]) -> float:
    start = time.perf_counter()
    session.run(None, inputs)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds, options = parser.parse_args().rounds, onnxruntime.SessionOptions()
    options.intra_op_num_threads = zgrad.get_num_threads()
    # An idle session's threads would otherwise spin on the cores that the next one needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder:
        sessions = [onnxruntime.InferenceSession(path, options) for path in exports(Path(folder))]
    rows = []
    for shape in SHAPES:
        inputs = batch(*shape)
        ours, *theirs = (session.run(None, inputs)[0] for session in sessions)
        np.testing.assert_allclose([ours] * 2, theirs, atol=1e-4)
        times = [[seconds(session, inputs) for session in sessions] for _ in range(rounds)]
        medians = [statistics.median(column) for column in zip(*times, strict=True)]
        cells = (f"{1000 * median:.2f}" for median in medians)
        rows.append([f"{shape[0]} x {shape[1]}", *cells, f"{min(medians[1:]) / medians[0]:.2f}x"])
    header = "Rows x tokens", "zgrad, ms", "PyTorch, ms", "PyTorch's older exporter, ms", "Lead"
    print(f"{describe_host()}\n\n{markdown(header, rows)}")


if __name__ == "__main__":
    main()
