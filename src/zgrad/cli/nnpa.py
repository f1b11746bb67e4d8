"""Offload to IBM Z's accelerator, as a command's flags ask for it."""

import argparse
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from zgrad.backends.nnpa import modes
from zgrad.backends.nnpa.residency import OffloadCounts
from zgrad.training.settings import Offload


def offload_of(args: argparse.Namespace, stored: Offload | None = None) -> Offload:
    """What the flags ask for, or else what a resumed run had, if this machine can do it."""
    inherited = stored if stored and not args.nnpa else Offload(args.nnpa)
    offload = Offload(inherited.mode, inherited.backward or args.nnpa_backward)
    found = modes.describe(offload.mode)
    if offload.backward and not found["enabled"]:
        raise ValueError(f"--nnpa-backward needs an NNPA or a simulator, but {found['reason']}")
    modes.check_available(found["mode"])
    return offload


def offloading(mode: str | None, backward: bool = False) -> AbstractContextManager[OffloadCounts]:
    return modes.offload(mode or modes.default_mode, backward=backward)


@contextmanager
def reported(offload: Offload) -> Iterator[None]:
    """Offloads in the block, and then prints how much went to the accelerator."""
    with offloading(offload.mode, offload.backward) as counts:
        yield
    if (found := modes.describe(offload.mode))["enabled"]:
        tally = ", ".join(f"{count:,} {name}" for name, count in vars(counts).items())
        label = " (simulated)" if found["simulated"] else ""
        print(f"NNPA {found['generation']}{label}: {tally}")
