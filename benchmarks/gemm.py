"""zgrad's GEMM beside NumPy's OpenBLAS, on the three products of a linear layer."""

import os

# Both make OpenBLAS choose a slower kernel, and it reads them when it loads.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
if os.environ.get("ZGRAD_ISA") == "avx2":
    os.environ["OPENBLAS_CORETYPE"] = "Haswell"  # its kernel for the same instructions
# Its idle threads then spin for 2^22 cycles, about as long as zgrad's, so turns can be short.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "22"

import argparse
import statistics
from functools import partial

import numpy as np
import threadpoolctl
from harness.timing import describe_host, markdown, median_seconds

import zgrad

# Tokens, input features and output features.
LAYERS = {
    "mlp": (64, 256, 256),
    "lstm input": (896, 220, 800),
    "lstm state": (128, 200, 800),
    "llama attention": (2048, 256, 256),
    "llama up": (2048, 256, 704),
    "llama down": (2048, 704, 256),
    "llama output": (2048, 256, 4096),
    "encoder attention": (2048, 384, 384),
    "encoder up": (2048, 384, 1536),
    "SmolLM2 attention": (1024, 576, 576),
    "SmolLM2 up": (1024, 576, 1536),
    "SmolLM2 down": (1024, 1536, 576),
    "SmolLM2 adapter": (1024, 576, 8),
}


def compare(a: zgrad.Tensor, b: zgrad.Tensor, rounds: int) -> str:
    # Both sides read the same memory, and NumPy is spared allocating its result.
    out = a @ b
    expected = a.numpy() @ b.numpy()
    np.testing.assert_allclose(out.numpy(), expected, rtol=1e-4)
    contenders = partial(zgrad.matmul, a, b), partial(np.matmul, a.numpy(), b.numpy(), out.numpy())
    # The machine's speed drifts, so each ratio compares neighbours in time.
    pairs = [[median_seconds(run, 0.01, pause=0.005) for run in contenders] for _ in range(rounds)]
    ratio = statistics.median(theirs / ours for ours, theirs in pairs)
    rate = 2e-9 * a.numel() * b.size(1) / statistics.median(ours for ours, _ in pairs)
    return f"{ratio:.2f}x ({rate:.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=31)
    rounds = parser.parse_args().rounds

    threadpoolctl.threadpool_limits(zgrad.get_num_threads())
    rows = []
    for layer, (tokens, inputs, outputs) in LAYERS.items():
        x, w = zgrad.rand(tokens, inputs), zgrad.rand(outputs, inputs)
        grad = zgrad.rand(tokens, outputs)
        cells = [compare(a, b, rounds) for a, b in [(x, w.T), (grad, w), (grad.T, x)]]
        rows.append([layer, f"{tokens} x {inputs} x {outputs}", *cells])
    header = ["Layer", "Tokens x in x out", "`x @ w.T`", "`grad @ w`", "`grad.T @ x`"]
    print(describe_host(), markdown(header, rows), sep="\n\n")
    for blas in threadpoolctl.ThreadpoolController().select(user_api="blas").info():
        name, kernel = f"{blas['internal_api']} {blas['version']}", blas.get("architecture")
        print(f"\nThe peer is NumPy {np.__version__} with {name}, which chose its {kernel} kernel.")


if __name__ == "__main__":
    main()
