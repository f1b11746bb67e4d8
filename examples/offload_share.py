"""For the examples that take --nnpa: how much of their work went to IBM Z's accelerator."""

from collections.abc import Iterator
from contextlib import contextmanager

import zgrad

MODES = ("auto", "off", "require", "sim-z16", "sim-z17")
PRODUCTS = ("linear", "linear_activation", "matmul", "convolution", "convolution_transposed")


@contextmanager
def reported_offload(mode: str) -> Iterator[None]:
    """Offload within the block and, if there is an accelerator, print its share afterwards."""
    found = zgrad.backends.nnpa.describe(mode)
    if mode == "require" and not found["enabled"]:
        raise SystemExit(f"--nnpa require: {found['reason']}")
    with zgrad.backends.nnpa.offload(mode), zgrad.profile() as profile:
        yield
    if found["enabled"]:
        rows = [row for row in profile.rows if row.phase == "forward" and row.op in PRODUCTS]
        offloaded = sum(row.flops for row in rows if row.backend == "nnpa")
        share = offloaded / sum(row.flops for row in rows)
        label = " (simulated)" if found["simulated"] else ""
        print(f"forward matmul and convolution FLOPs on nnpa{label}: {share:.1%}")
