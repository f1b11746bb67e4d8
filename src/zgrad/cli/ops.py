"""Check or time this machine's kernels."""

import argparse
import csv
import sys
from collections.abc import Callable, Sequence

from zgrad.backends.dispatch import AnyKernel
from zgrad.backends.nnpa.calibration import calibrate
from zgrad.backends.nnpa.cost import calibration_path
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.problems import Declined
from zgrad.cli.arguments import positive_int
from zgrad.formats.files import replacing
from zgrad.testing.backend_checks import Target, check, measure, targets_named

_CALIBRATION_SIZES = (32, 64, 128, 256, 512, 1024)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    test = actions.add_parser("test", help="compare each kernel with the reference")
    test.add_argument(
        "--samples", type=positive_int, default=30, metavar="N", help="for each kernel (default 30)"
    )
    perf = actions.add_parser(
        "perf", help="time each kernel, and calibrate a real NNPA's cost model"
    )
    perf.add_argument(
        "--size",
        type=positive_int,
        default=1024,
        metavar="N",
        help="of a matrix's side (default 1024)",
    )
    for action in (test, perf):
        action.add_argument(
            "--backend",
            metavar="B",
            help="simd, an ISA, nnpa, sim-z16 or sim-z17 (default: all present)",
        )
        action.add_argument("--op", metavar="NAME", help="only this kernel")
        action.add_argument("--output", choices=("table", "csv"), default="table")


def run(args: argparse.Namespace) -> int:
    targets = targets_named(args.backend)
    jobs = [(t, k) for t in targets for k in t.kernels() if args.op in (None, k.name)]
    if not jobs:
        known = sorted({kernel.name for target in targets for kernel in target.kernels()})
        raise ValueError(f"no kernel {args.op!r} to {args.action}; there are {', '.join(known)}")
    if args.action == "test":
        return _test(jobs, args.samples, args.output)
    _perf(jobs, args.size, args.output)
    for device in (target.device for target in targets if target.device and args.op is None):
        _calibrate(device)
    return 0


def _printer(output: str, *header: str) -> Callable[..., None]:
    """Prints the header, and returns a function that prints a row."""

    def show(*cells: object) -> None:
        if output == "csv":
            csv.writer(sys.stdout, lineterminator="\n").writerow(cells)
        else:
            backend, op, *figures, note = cells
            line = f"{backend:21} {op:23}{''.join(f'{x:>10}' for x in figures)}  {note}"
            print(line.rstrip(), flush=True)

    show(*header)
    return show


def _test(jobs: Sequence[tuple[Target, AnyKernel]], samples: int, output: str) -> int:
    show = _printer(output, "backend", "op", "passed", "declined", "failed", "note")
    passed = failed = 0
    for target, kernel in jobs:
        verdict = check(target, kernel, samples)
        show(target.label, kernel.name, *verdict)
        passed, failed = passed + verdict.passed, failed + verdict.failed
    print(f"{passed} samples match the reference, and {failed} do not", file=sys.stderr)
    return int(failed > 0)


def _perf(jobs: Sequence[tuple[Target, AnyKernel]], size: int, output: str) -> None:
    show = _printer(output, "backend", "op", "ms", "rate", "unit", "note")
    for target, kernel in jobs:
        try:
            seconds, rate, unit = measure(target, kernel, size)
        except Declined as reason:
            show(target.label, kernel.name, "", "", "", reason)
        else:
            note = "with conversions" if target.device else ""
            show(target.label, kernel.name, f"{1e3 * seconds:.3f}", f"{rate:.1f}", unit, note)


def _calibrate(device: Device) -> None:
    if device.library.is_simulator:
        print(
            "A simulator's times say nothing of the hardware, and calibrate nothing.",
            file=sys.stderr,
        )
        return
    costs = calibrate(device, _CALIBRATION_SIZES)
    path = calibration_path(costs.generation)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(costs.to_json().encode())
    print(f"Calibrated the cost model: {path}", file=sys.stderr)
