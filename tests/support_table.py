"""Writes docs/reference/kernels.md from the results of `zgrad ops test` that are kept beside it."""

import argparse
import contextlib
import csv
import io
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import onnx_samples

from zgrad import cli
from zgrad.backends import dispatch, simd

RUNS = Path(__file__).parents[1] / "docs/reference/kernels"
PAGE = RUNS.with_suffix(".md")
BACKENDS = ("reference", "scalar", "avx2", "avx512", "neon", "vxe", "vxe2", "sim-z16", "sim-z17")
NOT_RUN = "not run"

INTRODUCTION = """\
# Kernels by backend

Every op is made of the kernels on this page, and the tables show which backends run each kernel
correctly. zgrad tries the NNPA first, then the C++ code for the CPU's instruction set, and then the
NumPy *reference*. If a backend lacks a kernel or declines a call, the next one takes it.

| Entry | Meaning |
|---|---|
| full | Every sample passed |
| partial | Some samples passed. The rest were declined or failed, [as listed](#why-not-full) |
| none | No sample passed, or the backend has no such kernel |
| not run | No run is on record, so nothing is claimed |

On an instruction set or the NNPA, a sample passes if its result matches the reference's. The
samples have ragged, empty and strided shapes. They are float32, except for those of `copy`.

For the reference itself, a sample is a call of an op that uses the kernel. It passes if the op's
first and second derivatives match finite differences, and if the result matches the op's
definition, where there is one. Simple kernels, and kernels that gradients say nothing about, must
also match a plain Python loop. `make parity` compares the ops with PyTorch separately.

Emulated columns ran under qemu, and simulated columns ran on zgrad's own model of the NNPA. Neither
ran on the real hardware. The NNPA leaves empty arrays to the CPU, so its kernels are partial.
"""

ONNX = """\
## Ops in ONNX

This table shows which ops [export to ONNX](../how-to/onnx.md). Each op's samples are exported
twice: with fixed sizes, and with a dynamic first axis. `make parity` runs every such file in ONNX
Runtime, on other values and sizes. A call that cannot be exported is refused by name. Complex and
sparse tensors cannot be exported.
"""
ONNX_LEVELS = {
    ("full", True): "Every sample",
    ("full", False): "Every sample with fixed sizes, but not with a dynamic one",
    ("partial", False): "Some samples",
    ("none", False): "No sample",
}

REFRESHING = """\
## Refreshing this page

Do not edit this page. `tests/support_table.py` writes it from the runs that are stored in
`docs/reference/kernels/`.

| Command | What it refreshes |
|---|---|
| `make ops` | The reference, this CPU's instruction sets, both simulators and ONNX |
| `make ops-s390x` | `vxe` and `vxe2`, under qemu |
| `make ops-arm` | `neon`, under qemu |
| `make ops-table` | Only this page, from the stored runs |

To add a column for a real NNPA, save the output of
`zgrad ops test --backend nnpa --all --output csv` in that folder, as `z16.csv` or `z17.csv`.
"""


def host_backends():
    return ["reference", *simd.available_isas(), "sim-z16", "sim-z17"]


def fresh_run(backend):
    """The command's exit status, and its output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = cli.main(["ops", "test", "--backend", backend, "--all", "--output", "csv"])
    return status, output.getvalue()


def by_kernel(text):
    return {row["op"]: row for row in csv.DictReader(io.StringIO(text))}


def recorded_runs(folder=RUNS):
    """For each column, its rows by kernel. A column without a file has none."""
    runs = {path.stem: by_kernel(path.read_text()) for path in sorted(folder.glob("*.csv"))}
    return {backend: {} for backend in BACKENDS} | runs


def level(row):
    if row is None:
        return NOT_RUN
    if not int(row["passed"]):
        return "none"
    return "partial" if int(row["declined"]) or int(row["failed"]) else "full"


def _heading(backend, run):
    """The name under which the run recorded itself, which says if it was emulated or simulated."""
    return ", ".join(sorted({row["backend"] for row in run.values()})) or backend


def _table(header, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n"


def _reasons(runs):
    """Of each sample that did not pass, with the kernels that share them."""
    kernels = defaultdict(list)
    for backend, run in runs.items():
        for name, row in sorted(run.items()):
            if int(row["declined"]) or int(row["failed"]):
                note = f"{'FAILED: ' if int(row['failed']) else ''}{row['note']}"
                kernels[_heading(backend, run), note.replace("|", "\\|")].append(f"`{name}`")
    return [(backend, ", ".join(names), note) for (backend, note), names in kernels.items()]


def onnx_section(levels):
    names = defaultdict(list)
    for name, (fixed, dynamic) in levels.items():
        is_whole = fixed == "full" and dynamic in ("full", "")
        names[fixed, is_whole].append(f"`{name.replace('nn.functional.', 'F.')}`")
    rows = [(text, len(names[key]), ", ".join(names[key])) for key, text in ONNX_LEVELS.items()]
    return f"{ONNX}\n{_table(('Exports', 'Count', 'Ops'), rows)}"


def page(runs):
    headings = [_heading(backend, run) for backend, run in runs.items()]
    kernels = sorted(dispatch.registry.values(), key=lambda kernel: (kernel.category, kernel.name))
    levels = {k.name: [level(run.get(k.name)) for run in runs.values()] for k in kernels}
    counts = [Counter(column) for column in zip(*levels.values(), strict=True)]
    entries = ("full", "partial", "none", NOT_RUN)
    totals = [(name, *(n[e] for e in entries)) for name, n in zip(headings, counts, strict=True)]
    rows = [(f"`{k.name}`", k.category, *levels[k.name]) for k in kernels]
    sections = [
        INTRODUCTION,
        "## Totals\n",
        _table(("Backend", *entries), totals),
        "## Kernels\n",
        _table(("Kernel", "Category", *headings), rows),
        "## Why not full\n",
        _table(("Backend", "Kernels", "Reasons"), _reasons(runs)),
        onnx_section(onnx_samples.stored()),
        REFRESHING,
    ]
    return "\n".join(sections)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--refresh", action="store_true", help="first run this host's backends")
    refreshes = parser.parse_args().refresh
    if refreshes:
        with tempfile.TemporaryDirectory() as scratch:
            onnx_samples.refresh(Path(scratch, "op.onnx"))
    for backend in host_backends() if refreshes else ():
        status, output = fresh_run(backend)
        if status:
            sys.exit(f"{backend} fails; `zgrad ops test --backend {backend}` shows where")
        (RUNS / f"{backend}.csv").write_text(output)
    PAGE.write_text(page(recorded_runs()))


if __name__ == "__main__":
    main()
