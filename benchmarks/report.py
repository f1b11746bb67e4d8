"""Runs the speed benchmarks on this host, and writes their results into the manual."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import steps
from harness import hosts
from harness.timing import describe_host, multiplies_bfloat16
from workloads.jobs import JOBS

# Each prints the host, then its table.
SCRIPTS = (
    "whole_jobs",
    "tasks",
    "optimizers",
    "generation",
    "onnx_scoring",
    "hot_kernels",
    "gemm",
    "overheads",
    "simulator",
    "conversions",
    "overlap",
    "table_loading",
    "tables",
    "table_training",
)
SECTIONS = ("steps", "steps_bf16", *SCRIPTS)


def commit() -> str:
    command = ["git", "-C", str(hosts.ROOT), "rev-parse", "--short", "HEAD"]
    return subprocess.check_output(command, text=True).strip()


def report_table(section: str, table: str) -> None:
    cpu = describe_host()
    host = f"{hosts.name_of(cpu, hosts.read())} ({', '.join(cpu.split(', ')[-2:])})"
    hosts.rewrite(hosts.PAGE, section, f"Measured on {host}, at commit {commit()}.\n\n{table}")
    print(table, end="\n\n", flush=True)


def report_ratios(measure: str, against: str, ratios: dict[str, float]) -> None:
    runs, cpu = hosts.read(), describe_host()
    labels = measure, hosts.name_of(cpu, runs), cpu, "make bench", against, commit()
    run = dict(zip(hosts.LABELS, labels, strict=True)) | {k: f"{v:.2f}" for k, v in ratios.items()}
    runs = hosts.with_run(runs, run)
    hosts.write(runs)
    hosts.publish(runs)


def report_steps(section: str, rounds: int) -> None:
    bf16 = section == "steps_bf16"
    if bf16 and not multiplies_bfloat16():
        print("This CPU lacks AVX-512 BF16, so the bfloat16 tables stay as they are.\n")
        return
    results = steps.run(list(JOBS), rounds, bf16=bf16)
    report_table(section, steps.table(results, with_lead=False))
    against = f"Eager and compiled PyTorch, {rounds} round{'s' * (rounds > 1)}"
    leads = {job: steps.lead(runs) for job, runs in results.items()}
    report_ratios("bf16" if bf16 else "fp32", against, leads)
    if not bf16:
        memory = {job: runs["zgrad"]["mb"] / runs["PyTorch"]["mb"] for job, runs in results.items()}
        report_ratios("memory", "Eager PyTorch", memory)


def report_script(name: str) -> None:
    """In a process of its own, since each sets its peer up in its own way."""
    if name == "generation" and not shutil.which("llama-bench"):
        print("llama.cpp is not on the PATH, so the table of generation stays as it is.\n")
        return
    script = Path(__file__).with_name(f"{name}.py")
    printed = subprocess.check_output([sys.executable, script], text=True)
    report_table(name, printed.partition("\n\n")[2].strip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--rounds", type=int, default=2, help="of each training job")
    args = parser.parse_args()
    for section in args.only:
        if section in SCRIPTS:
            report_script(section)
        else:
            report_steps(section, args.rounds)


if __name__ == "__main__":
    main()
