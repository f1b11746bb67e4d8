"""Check the NNPA, calibrate it, time a fine-tune with and without it, and write a report."""

import argparse
import contextlib
import random
import statistics
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from zgrad.backends.nnpa import modes
from zgrad.backends.nnpa.device import Device
from zgrad.backends.profiler import profile
from zgrad.cli import info
from zgrad.cli.ops import positive_int, save_calibration
from zgrad.formats.files import replacing
from zgrad.models import hub
from zgrad.testing.checks.backends import Target, check
from zgrad.training import finetune

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_BATCH_ROWS, _ROW_SENTENCES = 4, 12
_LOSS_TOLERANCE = {"fp32": 0.01, "int8": 0.02}  # of the CPU's validation loss in fp32
_PATHS = ("library", "costs")  # of the facts about the NNPA, those that may name a user's folders


class _Trial(NamedTuple):
    precision: str
    offloads: str  # "nothing", "forward" or "forward and backward"
    tokens_a_second: float
    loss: float
    profile: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--to", type=Path, default=Path("nnpa-report.md"), metavar="FILE", help="the report")
    add("--model", default=_MODEL, metavar="NAME|DIR", help=f"a decoder (default: {_MODEL})")
    add("--steps", type=positive_int, default=10, metavar="N", help="of each run (default: 10)")
    add("--samples", type=positive_int, default=30, metavar="N", help="of a kernel (default: 30)")
    add("--nnpa", choices=("require", *modes.SIMULATORS), default="require", help="the device")


def run(args: argparse.Namespace) -> int:
    device = modes.device_for(args.nnpa)
    hub.locate(args.model)
    with replacing(args.to) as file:  # first, so that a wrong path costs no waiting
        kernels, faults = _check_kernels(device, args.samples)
        costs = save_calibration(device)
        trials = _fine_tunes(args, device)
        faults += [
            f"In {trial.precision}, offloading {trial.offloads} changed the validation loss."
            for trial in trials
            if trial.offloads != "nothing"
            and not abs(trial.loss / trials[0].loss - 1) <= _LOSS_TOLERANCE[trial.precision]
        ]
        summary = "\n\n".join([*(faults or ["Every check passed."]), _compared(trials)])
        if device.library.is_simulator:
            summary += "\n\nThe NNPA was simulated, so these times say nothing of the hardware."
        sections = {
            "Summary": summary,
            "Machine": _machine(args.nnpa),
            "Kernels": kernels,
            "Calibration": _code(costs.to_json()) if costs else "None.",
            **{f"Profile: {t.precision}, offloading {t.offloads}": t.profile for t in trials},
        }
        body = "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())
        file.write(f"# zgrad's NNPA report\n{body}".encode())
    print(f"{summary}\n\nReport: {args.to}")
    return int(bool(faults))


def _table(header: str, rows: Iterable[Sequence[object]]) -> str:
    names = header.split(", ")
    lines = [names, ["---"] * len(names), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _code(text: object) -> str:
    return f"```text\n{text}\n```"


def _machine(mode: str) -> str:
    facts = info.facts(mode)
    facts |= {f"nnpa {name}": x for name, x in facts.pop("nnpa").items() if name not in _PATHS}
    return _table("Fact, Value", facts.items())


def _check_kernels(device: Device, samples: int) -> tuple[str, list[str]]:
    """A table, and a sentence for each kernel that is wrong."""
    target = Target("nnpa", device)
    print(f"Checking the kernels of {target.label}", file=sys.stderr)
    verdicts = {kernel.name: check(target, kernel, samples) for kernel in target.kernels()}
    rows = [(name, *verdict) for name, verdict in verdicts.items()]
    faults = [f"The kernel {name} is wrong: {x.note}" for name, x in verdicts.items() if x.failed]
    return _table("Kernel, Passed, Declined, Failed, Note", rows), faults


def _synthetic_rows(count: int) -> list[dict[str, str]]:
    draw = random.Random(0)

    def sentence() -> str:
        action = draw.choice(["paid", "received", "disputed", "moved"])
        return f"Account {draw.randrange(1000)} {action} {draw.randrange(10000)} dollars."

    return [{"text": " ".join(sentence() for _ in range(_ROW_SENTENCES))} for _ in range(count)]


def _fine_tunes(args: argparse.Namespace, device: Device) -> list[_Trial]:
    rows = _synthetic_rows((args.steps + 1) * _BATCH_ROWS)
    return [
        _fine_tune(args, rows, precision, offloads)
        for precision in ("fp32", "int8")[: 1 + device.has("matmul_int8")]
        for offloads in ("nothing", "forward", "forward and backward")
    ]


def _fine_tune(
    args: argparse.Namespace, rows: list[dict[str, str]], precision: str, offloads: str
) -> _Trial:
    print(f"Fine-tuning in {precision}, offloading {offloads}", file=sys.stderr)
    options = {
        "batch_size": _BATCH_ROWS,
        "precision": precision,
        "nnpa": "off" if offloads == "nothing" else args.nnpa,
        "nnpa_backward": "backward" in offloads,
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        metrics = finetune(args.model, rows, Path(folder, "a"), steps=args.steps, **options).metrics
        with profile() as profiled:  # apart, because profiling takes time of its own
            finetune(args.model, rows[: 2 * _BATCH_ROWS], Path(folder, "b"), steps=1, **options)
    rate = statistics.median(row["tokens"] / row["seconds"] for row in metrics if "tokens" in row)
    return _Trial(precision, offloads, rate, metrics[-1]["val_loss"], _code(profiled))


def _compared(trials: Sequence[_Trial]) -> str:
    on_the_cpu = trials[0].tokens_a_second
    rows = (
        (precision, offloads, f"{rate:,.0f}", f"{rate / on_the_cpu:.2f}x", f"{loss:.4f}")
        for precision, offloads, rate, loss, _ in trials
    )
    table = _table("Precision, Offloaded, Tokens a second, Speed, Validation loss", rows)
    return f"A LoRA fine-tune on synthetic text, at its median step:\n\n{table}"
