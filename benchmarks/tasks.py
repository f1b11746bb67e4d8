"""Each task's whole `zgrad finetune` command, beside the same training in its usual library.

Both run in float32, in processes of their own, and are scored on the same held-out rows.
"""

import argparse
import tempfile
from pathlib import Path

from harness.timing import describe_host, markdown
from workloads import head_tasks, pair_tasks
from workloads.peer_training import in_peer

JOBS = head_tasks.JOBS | pair_tasks.JOBS
HEADER = ("Task", "Seconds", "Speed", "Speed of the steps", "Validation loss", "Metric", "Score")


def compare(task: str, most_rows: int | None) -> list[str]:
    """Where a cell has two numbers, zgrad's comes first."""
    job = JOBS[task]
    with tempfile.TemporaryDirectory() as scratch:
        data = job.write_data(Path(scratch, "data"), most_rows)
        theirs = in_peer(__file__, task, data)
        ours = job.in_zgrad(data, Path(scratch, "run"), f"--task={task}")

    def both(name: str, digits: int) -> str:
        return f"{ours[name]:.{digits}f} / {theirs[name]:.{digits}f}"

    speeds = (f"{theirs[name] / ours[name]:.2f}x" for name in ("seconds", "in_steps"))
    quality = both("loss", 3), f"`{job.metric}`", both(job.metric, 3)
    return [f"`{task}`", both("seconds", 1), *speeds, *quality]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rows", type=int, help="use only this many of each job's")
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        JOBS[args.jobs[0]].print_peers_scores(args.peer)
        return
    rows = [compare(task, args.rows) for task in args.jobs]
    print(describe_host(), markdown(HEADER, rows), sep="\n\n")


if __name__ == "__main__":
    main()
