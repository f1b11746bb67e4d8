"""Whole training steps (forward, backward, AdamW) beside PyTorch, eager and compiled."""

import argparse
import contextlib
import importlib
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from harness.timing import describe_host, markdown
from workloads.jobs import JOBS, Job

CONTENDERS = ("zgrad", "zgrad compiled", "PyTorch", "PyTorch compiled")
Results = dict[str, dict[str, dict[str, Any]]]  # by job, then by contender


def stepper(fw: Any, job: Job, compiled: bool = False, bf16: bool = False) -> Callable[[], float]:
    trained = [parameter for parameter in job.model.parameters() if parameter.requires_grad]
    optimizer = fw.optim.AdamW(trained, lr=1e-4, fused=True)
    # PyTorch's compiler takes the loss, and zgrad's the whole step.
    is_peer = fw.__name__ == "torch"
    loss_of_batch = fw.compile(job.loss) if compiled and is_peer else job.loss

    def train() -> Any:
        optimizer.zero_grad()
        with fw.autocast("cpu", dtype=fw.bfloat16) if bf16 else contextlib.nullcontext():
            loss = loss_of_batch()
        loss.backward()
        optimizer.step()
        return loss

    step = fw.compile(train, fullgraph=True) if compiled and not is_peer else train
    return lambda: float(step().item())


def measure(contender: str, name: str, bf16: bool) -> dict[str, Any]:
    fw = importlib.import_module("zgrad" if contender.startswith("zgrad") else "torch")
    job = JOBS[name](fw, np.random.default_rng(0))
    step, losses, seconds = stepper(fw, job, contender.endswith("compiled"), bf16), [], []
    while len(seconds) < 5 or sum(seconds[2:]) < 1:
        start = time.perf_counter()
        losses.append(step())
        seconds.append(time.perf_counter() - start)
    steady = statistics.median(seconds[2:])
    return {
        "ms": 1e3 * steady,
        "warm_up": max(0, sum(seconds[:2]) - 2 * steady),
        "mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "losses": losses[: job.comparable_steps],
    }


def in_own_process(
    contender: str, job: str, environment: Any = None, bf16: bool = False
) -> dict[str, Any]:
    command = [sys.executable, __file__, "--measure", contender, job, *["--bf16"] * bf16]
    return dict(json.loads(subprocess.check_output(command, env=environment).splitlines()[-1]))


def run(
    jobs: Sequence[str], rounds: int, contenders: Sequence[str] = CONTENDERS, bf16: bool = False
) -> Results:
    """Each contender's best round. Their first losses must agree."""
    results: Results = {}
    tolerance = 1e-2 if bf16 else 1e-4
    for job in jobs:
        runs = [
            [in_own_process(each, job, bf16=bf16) for each in contenders] for _ in range(rounds)
        ]
        best = [min(each, key=lambda run: run["ms"]) for each in zip(*runs, strict=True)]
        for other in best[1:]:
            np.testing.assert_allclose(other["losses"], best[0]["losses"], tolerance, err_msg=job)
        results[job] = dict(zip(contenders, best, strict=True))
    return results


def lead(runs: dict[str, dict[str, Any]]) -> float:
    """The better of zgrad's two over the better of PyTorch's."""
    ours, theirs = (
        min(run["ms"] for name, run in runs.items() if name.startswith(side))
        for side in ("zgrad", "PyTorch")
    )
    return float(theirs / ours)


def table(results: Results, with_lead: bool = True) -> str:
    def row(job: str, runs: dict[str, dict[str, Any]]) -> list[str]:
        times = [f"{run['ms']:.{max(0, 2 - int(np.log10(run['ms'])))}f}" for run in runs.values()]
        memory = " / ".join(f"{run['mb']:.0f}" for run in runs.values())
        warm_up = " / ".join(f"{run['warm_up']:.1f}" for run in runs.values())
        return [job, *[f"{lead(runs):.2f}x"] * with_lead, *times, memory, warm_up]

    times = [f"{name}, ms" for name in next(iter(results.values()))]
    header = ["Job", *["Lead"] * with_lead, *times, "Peak MB", "Warm-up, s"]
    return markdown(header, [row(*item) for item in results.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--bf16", action="store_true", help="both sides under bfloat16 autocast")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(*args.measure, bf16=args.bf16)))
        return
    results = run(args.jobs, args.rounds, args.contenders, args.bf16)
    print(describe_host(), table(results), sep="\n\n")


if __name__ == "__main__":
    main()
