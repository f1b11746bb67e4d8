"""Writes the comparison with PyTorch, over every host in hosts.csv, into the README and the manual.

A row of that file is one run: zgrad's speed or memory as a multiple of its peer's, for each job.
Its `cpu` is the host as `describe_host` gives it, and its `host` is the name that readers see.
"""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pygal
from harness.timing import markdown
from pygal.style import Style

ROOT = Path(__file__).parents[2]
RUNS = ROOT / "benchmarks" / "hosts.csv"
PAGE = ROOT / "docs" / "performance.md"
LABELS = ("measure", "host", "cpu", "method", "against", "commit")
Run = dict[str, str]


def read() -> list[Run]:
    return list(csv.DictReader(RUNS.read_text().splitlines()))


def write(runs: Sequence[Run]) -> None:
    with RUNS.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(runs[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(runs)


def name_of(cpu: str, runs: Iterable[Run]) -> str:
    return next((run["host"] for run in runs if run["cpu"] == cpu), cpu.rsplit(", ", 2)[0])


def with_run(runs: Sequence[Run], new: Run) -> list[Run]:
    """The new run takes the place of the one that measured the same thing on the same CPU."""
    by_key = {(x["measure"], x["cpu"] or x["host"], x["method"]): x for x in (*runs, new)}
    return list(by_key.values())


def _jobs(runs: Sequence[Run]) -> list[str]:
    return [column for column in runs[0] if column not in LABELS]


def _range(runs: Sequence[Run], *jobs: str) -> str:
    ratios = [float(run[job]) for run in runs for job in jobs if run[job]]
    return " to ".join(f"{ratio:.2f}x" for ratio in sorted({min(ratios), max(ratios)}))


def _of(measure: str, runs: Iterable[Run]) -> list[Run]:
    return [run for run in runs if run["measure"] == measure]


def table(measure: str, runs: Sequence[Run]) -> str:
    jobs = _jobs(runs)
    rows = [
        [
            x["host"],
            *(x[job] and f"{x[job]}x" for job in jobs),
            x["method"],
            x["against"],
            x["commit"],
        ]
        for x in _of(measure, runs)
    ]
    return markdown(["Host", *jobs, "Method", "Against", "Commit"], rows)


def headline(runs: Sequence[Run]) -> str:
    jobs, speeds, memory = _jobs(runs), _of("fp32", runs), _of("memory", runs)
    hosts = dict.fromkeys(run["host"] for run in speeds)
    rows = [
        [host, *(_range([x for x in speeds if x["host"] == host], job) for job in jobs)]
        for host in hosts
    ]
    return (
        f"A float32 training step runs at **{_range(speeds, *jobs)}** the speed of PyTorch 2.13, in"
        f" {_range(memory, *jobs)} of its memory.\nThat is the range over {len(jobs)} jobs and"
        " these hosts. Where a host was measured more than once, a cell spans its runs.\n\n"
        f"{markdown(['Host', *jobs], rows)}"
    )


def chart(runs: Sequence[Run]) -> bytes:
    bars = pygal.Bar(
        title="zgrad's speed in a float32 training step, as a multiple of its peer's",
        x_labels=_jobs(runs),
        height=400,
        legend_at_bottom=True,
        legend_at_bottom_columns=3,
        truncate_legend=-1,
        js=[],  # or the picture would fetch a script when opened
        style=Style(background="white", font_family="sans-serif"),
    )
    for run in _of("fp32", runs):
        bars.add(f"{run['host']}, {run['method']}", [float(run[job]) for job in _jobs(runs)])
    return bytes(bars.render())


def sections(runs: Sequence[Run]) -> list[tuple[Path, str, str]]:
    """Each generated section's page, name and text."""
    tables = [(PAGE, measure, table(measure, runs)) for measure in ("fp32", "bf16", "memory")]
    return [(ROOT / "README.md", "headline", headline(runs)), *tables]


def rewrite(page: Path, section: str, text: str) -> None:
    """Replace what lies between the section's two comments."""
    pattern = rf"(<!-- {section} -->\n).*?(<!-- /{section} -->)"
    new, count = re.subn(pattern, lambda m: f"{m[1]}{text}\n\n{m[2]}", page.read_text(), flags=re.S)
    if count != 1:
        raise SystemExit(f"{page} must have one section between <!-- {section} --> and its end")
    page.write_text(new)


def publish(runs: Sequence[Run]) -> None:
    for section in sections(runs):
        rewrite(*section)
    PAGE.with_name("speed.svg").write_bytes(chart(runs))


if __name__ == "__main__":
    publish(read())
