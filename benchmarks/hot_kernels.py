"""The main kernels, forward and backward together, beside PyTorch's and the cores' peak rate."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from harness.timing import describe_host, markdown, median_seconds

import zgrad
from zgrad.backends import _native


class Case(NamedTuple):
    function: Callable[..., Any]  # of a framework's `nn.functional` and the tensors
    shapes: list[tuple[int, ...]]
    products: float = 0  # multiply-adds going forward; backward has twice as many


CASES = {
    "Linear, 1024 x 576 x 1536": Case(
        lambda F, x, w: F.linear(x, w), [(1024, 576), (1536, 576)], 1024 * 576 * 1536
    ),
    "Causal attention, 4 x 9 heads x 256 x 64": Case(
        lambda F, *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True),
        [(4, 9, 256, 64)] * 3,
        4 * 9 * 256 * 256 * 64,
    ),
    "Convolution, 64 x 64 x 16 x 16 to 128": Case(
        lambda F, x, w: F.conv2d(x, w, padding=1),
        [(64, 64, 16, 16), (128, 64, 3, 3)],
        64 * 64 * 16 * 16 * 128 * 9,
    ),
    "Batch norm, 64 x 64 x 32 x 32": Case(
        lambda F, x, w, b: F.batch_norm(x, None, None, w, b, True), [(64, 64, 32, 32), (64,), (64,)]
    ),
    "Layer norm, 2048 x 384": Case(
        lambda F, x, w, b: F.layer_norm(x, (384,), w, b), [(2048, 384), (384,), (384,)]
    ),
    "GELU, 2048 x 1536": Case(lambda F, x: F.gelu(x), [(2048, 1536)]),
    "SiLU times a gate, 1024 x 1536": Case(lambda F, x, y: F.silu(x) * y, [(1024, 1536)] * 2),
    "Log-softmax, 2048 x 4096": Case(lambda F, x: F.log_softmax(x, -1), [(2048, 4096)]),
}


def peak_gflops() -> float:
    """Of multiply-adds that load nothing, on every thread: the best of some short runs."""
    rates = []
    for _ in range(15):
        start = time.perf_counter()
        rates.append(_native.multiply_adds(5_000_000) / (time.perf_counter() - start))
    return max(rates) / 1e9


def _both_ways(fw: Any, case: Case, compiled: bool = False) -> Callable[[], Any]:
    random = np.random.default_rng(0)
    inputs = [fw.from_numpy(random.standard_normal(s, np.float32)) for s in case.shapes]

    def forward(*tensors: Any) -> Any:
        return case.function(fw.nn.functional, *tensors)

    seed = forward(*(x.requires_grad_() for x in inputs)).detach()
    run = fw.compile(forward, dynamic=False) if compiled else forward
    return lambda: fw.autograd.grad(run(*inputs), inputs, seed)


def table(rounds: int = 3) -> str:
    peak, rows = peak_gflops(), []
    for name, case in CASES.items():
        torch.compiler.reset()
        contenders = _both_ways(zgrad, case), _both_ways(torch, case), _both_ways(torch, case, True)
        for ours, theirs in zip(contenders[0](), contenders[1](), strict=True):
            scale = float(theirs.abs().max())
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-3 * scale + 1e-3)
        times = [[median_seconds(run, 0.1) for run in contenders] for _ in range(rounds)]
        ours, *peers = map(statistics.median, zip(*times, strict=True))
        share = f"{6e-9 * case.products / ours / peak:.0%}" if case.products else ""
        rows.append([name, f"{1e3 * ours:.2f}", *(f"{each / ours:.2f}x" for each in peers), share])
    header = ["Kernel", "zgrad, ms", "Over PyTorch", "Over PyTorch compiled", "Of the peak"]
    return f"{markdown(header, rows)}\n\nThe measured FMA peak is {peak:.0f} GFLOP/s."


if __name__ == "__main__":
    print(describe_host(), table(), sep="\n\n")
