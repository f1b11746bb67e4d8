"""Runs the speed benchmarks, and writes their tables and chart into the docs and the README."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import pygal
import steps
from jobs import JOBS
from pygal.style import Style
from timing import describe_host, markdown, multiplies_bfloat16

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "performance.md"
SCRIPTS = ("hot_kernels", "gemm", "overheads", "simulator")  # each prints the host, then its table
SECTIONS = ("steps", "steps_bf16", *SCRIPTS)


def rewrite(page: Path, section: str, text: str) -> None:
    """Replace what lies between the section's two comments."""
    pattern = rf"(<!-- {section} -->\n).*?(<!-- /{section} -->)"
    new, count = re.subn(pattern, lambda m: f"{m[1]}{text}\n{m[2]}", page.read_text(), flags=re.S)
    if count != 1:
        sys.exit(f"{page} must have one section between <!-- {section} --> and its end")
    page.write_text(new)
    print(text, end="\n\n", flush=True)


def chart(results: steps.Results, host: str) -> bytes:
    colors = "#7fb0d8", "#1f5f99", "#e8b08a", "#c0602a"
    bars = pygal.Bar(
        title=f"Speed of a training step, as a multiple of eager PyTorch's\n{host}",
        x_labels=list(results),
        height=400,
        legend_at_bottom=True,
        legend_at_bottom_columns=len(steps.CONTENDERS),
        js=[],  # or the picture would fetch a script when opened
        style=Style(background="white", colors=colors, font_family="sans-serif"),
    )
    for contender in steps.CONTENDERS:
        speeds = (runs["PyTorch"]["ms"] / runs[contender]["ms"] for runs in results.values())
        bars.add(contender, [round(speed, 2) for speed in speeds])
    return bytes(bars.render())


def report_steps(rounds: int) -> None:
    results, host = steps.run(list(JOBS), rounds), describe_host()
    rewrite(PAGE, "steps", f"{host}.\n\n{steps.table(results)}")
    (ROOT / "docs" / "speed.svg").write_bytes(chart(results, host))
    leads = [f"{steps.lead(runs):.2f}x" for runs in results.values()]
    memory = [f"{runs['zgrad']['mb'] / runs['PyTorch']['mb']:.2f}x" for runs in results.values()]
    rows = ["Speed over PyTorch's, each at its best", *leads], ["Peak memory, both eager", *memory]
    rewrite(ROOT / "README.md", "speed", f"{markdown(['', *results], rows)}\n\n{host}.")


def report_bfloat16_steps(rounds: int) -> None:
    if not multiplies_bfloat16():
        print("This CPU lacks AVX-512 BF16, so the bfloat16 table stays as it is.\n")
        return
    results = steps.run(list(JOBS), rounds, bf16=True)
    rewrite(PAGE, "steps_bf16", f"{describe_host()}.\n\n{steps.table(results)}")


def report_script(name: str) -> None:
    """In a process of its own, since each sets its peer up in its own way."""
    script = Path(__file__).with_name(f"{name}.py")
    printed = subprocess.check_output([sys.executable, script], text=True)
    rewrite(PAGE, name, printed.partition("\n\n")[2].strip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--rounds", type=int, default=2, help="of each training job")
    args = parser.parse_args()
    for section in args.only:
        if section == "steps":
            report_steps(args.rounds)
        elif section == "steps_bf16":
            report_bfloat16_steps(args.rounds)
        else:
            report_script(section)


if __name__ == "__main__":
    main()
