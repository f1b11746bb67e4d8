"""List, check or time this machine's kernels."""

import argparse
import csv
import inspect
import sys
from collections.abc import Callable, Iterable, Sequence

from zgrad.backends.dispatch import AnyKernel, registry
from zgrad.backends.nnpa.calibration import calibrate
from zgrad.backends.nnpa.cost import Costs, calibration_path
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.problems import Declined
from zgrad.formats.files import replacing
from zgrad.testing.checks.acceptance import acceptance
from zgrad.testing.checks.backends import Target, check, measure, targets_named
from zgrad.testing.checks.conformance import Verdict
from zgrad.testing.checks.gradients import gradient_verdict
from zgrad.testing.ops import OPS

_CALIBRATION_SIZES = (32, 64, 128, 256, 512, 1024)
_ABSENT = "no such kernel on this backend"
_FIGURES = "{:21} {:27}{:>10}{:>10}{:>10}  {}"


def positive_int(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="action", required=True)
    actions = {}
    for name, action in _ACTIONS.items():
        actions[name] = sub = subparsers.add_parser(
            name, help=action.__doc__, description=action.__doc__
        )
        sub.add_argument(
            "--backend", metavar="B", help="reference, simd, an ISA, nnpa, sim-z16 or sim-z17"
        )
        subject = "op" if name == "grad" else "kernel"
        sub.add_argument("--op", metavar="NAME", help=f"only this {subject}")
        sub.add_argument("--output", choices=("table", "csv"), default="table")
    for name in ("support", "test"):
        actions[name].add_argument(
            "--samples",
            type=positive_int,
            default=30,
            metavar="N",
            help="for each kernel (default 30)",
        )
    actions["test"].add_argument(
        "--all", action="store_true", help="also give a row to each kernel that a backend lacks"
    )
    actions["test"].add_argument(
        "--emulated", action="store_true", help="label the rows as run under an emulator"
    )
    actions["perf"].add_argument(
        "--size",
        type=positive_int,
        default=1024,
        metavar="N",
        help="of a matrix's side (default 1024)",
    )


def run(args: argparse.Namespace) -> int:
    return _ACTIONS[args.action](args)


def _printer(args: argparse.Namespace, layout: str, header: str) -> Callable[..., None]:
    """Prints the header, and returns a function that prints a row."""

    def show(*cells: object) -> None:
        if args.output == "csv":
            csv.writer(sys.stdout, lineterminator="\n").writerow(cells)
        else:
            print(layout.format(*map(str, cells)).rstrip(), flush=True)

    show(*header.split())
    return show


def _jobs(
    args: argparse.Namespace, targets: Sequence[Target], lacked_too: bool = False
) -> list[tuple[Target, AnyKernel]]:
    every = [(t, k) for t in targets for k in (registry.values() if lacked_too else t.kernels())]
    jobs = [(target, kernel) for target, kernel in every if args.op in (None, kernel.name)]
    if not jobs:
        known = sorted({kernel.name for _, kernel in every})
        raise ValueError(f"no kernel {args.op!r} to {args.action}; there are {', '.join(known)}")
    return jobs


def _with_the_reference(backend: str | None) -> list[Target]:
    return ([] if backend else targets_named("reference")) + targets_named(backend)


def _list(args: argparse.Namespace) -> int:
    """give each kernel's category, arity and FLOP formula"""
    kernels = dict.fromkeys(kernel for _, kernel in _jobs(args, _with_the_reference(args.backend)))
    show = _printer(args, "{:27} {:14}{:>6}  {}", "op category arity flops")
    for kernel in kernels:
        formula = (inspect.getdoc(kernel.flops) or "").partition("\n")[0]
        show(kernel.name, kernel.category, kernel.arity, formula)
    return 0


def _support(args: argparse.Namespace) -> int:
    """show which samples and dtypes each backend accepts"""
    jobs = _jobs(args, _with_the_reference(args.backend), lacked_too=True)
    layout = "{:21} {:27}{:>10}{:>10}  {:55} {}"
    show = _printer(args, layout, "backend op accepted declined dtypes note")
    for target, kernel in jobs:
        has_it = kernel in target.kernels()
        cells = acceptance(target, kernel, args.samples) if has_it else (0, 0, "", _ABSENT)
        show(target.label, kernel.name, *cells)
    return 0


def _test(args: argparse.Namespace) -> int:
    """compare each kernel with the reference, and the reference with definitions"""
    jobs = _jobs(args, targets_named(args.backend), args.all)
    suffix = " (emulated)" if args.emulated else ""

    def verdict(target: Target, kernel: AnyKernel) -> Verdict:
        has_it = kernel in target.kernels()
        return check(target, kernel, args.samples) if has_it else Verdict(0, 0, 0, _ABSENT)

    rows = ((t.label + suffix, kernel.name, verdict(t, kernel)) for t, kernel in jobs)
    return _report(args, _FIGURES, rows)


def _grad(args: argparse.Namespace) -> int:
    """check each op's gradients of the first and second order"""
    targets = _with_the_reference(args.backend)
    ops = [op for op in OPS if args.op in (None, op.name, op.path, f"zgrad.{op.path}")]
    if not ops:
        known = sorted({op.name for op in OPS})
        raise ValueError(f"no op {args.op!r} to check; there are {', '.join(known)}")
    rows = ((t.label, op.path, gradient_verdict(t, op)) for t in targets for op in ops)
    return _report(args, _FIGURES.replace("27", "47"), rows)


def _report(args: argparse.Namespace, layout: str, rows: Iterable[tuple[str, str, Verdict]]) -> int:
    show = _printer(args, layout, "backend op passed declined failed note")
    passed = failed = 0
    for backend, op, verdict in rows:
        show(backend, op, *verdict)
        passed, failed = passed + verdict.passed, failed + verdict.failed
    print(f"{passed} samples pass, and {failed} do not", file=sys.stderr)
    return int(failed > 0)


def _perf(args: argparse.Namespace) -> int:
    """time each kernel, and calibrate a real NNPA's cost model"""
    targets = targets_named(args.backend)
    jobs = _jobs(args, targets)
    show = _printer(args, _FIGURES, "backend op ms rate unit note")
    for target, kernel in jobs:
        try:
            seconds, rate, unit = measure(target, kernel, args.size)
        except Declined as reason:
            show(target.label, kernel.name, "", "", "", reason)
        else:
            note = "with conversions" if target.device else ""
            show(target.label, kernel.name, f"{1e3 * seconds:.3f}", f"{rate:.1f}", unit, note)
    for device in (target.device for target in targets if target.device and args.op is None):
        save_calibration(device)
    return 0


def save_calibration(device: Device) -> Costs | None:
    if device.library.is_simulator:
        print(
            "A simulator's times say nothing of the hardware, and calibrate nothing.",
            file=sys.stderr,
        )
        return None
    costs = calibrate(device, _CALIBRATION_SIZES)
    path = calibration_path(costs.generation)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(costs.to_json().encode())
    print(f"Calibrated the cost model: {path}", file=sys.stderr)
    return costs


_ACTIONS = {"list": _list, "support": _support, "test": _test, "grad": _grad, "perf": _perf}
