"""`zgrad train` on single-thread ranks: its speed beside one process's, and the bytes of a step."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from harness.timing import describe_host

MODES = {"plain": [], "`--shard-optimizer`": ["--shard-optimizer"]}
WARM_UP_STEPS = 2
# MPICH then treats each rank as a host of its own, and connects them by TCP on the loopback device.
OVER_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
}


def be_a_rank(folder: Path, flags: list[str]) -> None:
    """Runs the command, and notes the counters each time that rank 0 logs a step."""
    from zgrad import cli
    from zgrad.distributed.world import bytes_sent
    from zgrad.formats.run_folder import RunFolder

    log, notes = RunFolder.log, []

    def noting(self: RunFolder, metrics: dict) -> None:
        on_wire = int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())
        counters = {"seconds": time.perf_counter(), "given": bytes_sent(), "wire": on_wire}
        notes.append({**counters, "tokens": metrics["tokens"]})
        log(self, metrics)

    RunFolder.log = noting
    from zgrad.training import from_scratch

    from_scratch.SAMPLE_TOKENS = 1
    status = cli.main(["train", "--out", str(folder / "run"), "--optimizer", "adamw", *flags])
    if notes:
        (folder / "notes.json").write_text(json.dumps(notes))
    sys.exit(status)


def median_step(ranks: int, steps: int, flags: list[str], **environment: str) -> dict[str, float]:
    """What each counter gains from one step to the next, all of the loop's work included."""
    places = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    launcher = [shutil.which("mpiexec", path=places) or "mpiexec", "-n", str(ranks)]
    total = str(WARM_UP_STEPS + steps + 1)  # the last one also validates
    flags = [*flags, "--steps", total, "--eval-every", total, "--save-every", total]
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [*launcher * (ranks > 1), sys.executable, __file__, "--rank-in", folder, *flags],
            env={**os.environ, "ZGRAD_NUM_THREADS": "1", **environment},
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode:
            sys.exit(result.stderr)
        notes = json.loads(Path(folder, "notes.json").read_text())[WARM_UP_STEPS - 1 : -1]
    gains = {
        name: statistics.median_low(new[name] - old[name] for old, new in pairwise(notes))
        for name in ("seconds", "given", "wire")
    }
    return {**gains, "tokens": statistics.median_low(note["tokens"] for note in notes)}


def print_speeds(ranks: int, steps: int, rounds: int, flags: list[str]) -> None:
    jobs = {"1 process": (1, [])} | {f"{ranks} ranks, {m}": (ranks, f) for m, f in MODES.items()}
    speeds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):  # in turns, since the machine's speed drifts
        for name, (count, more) in jobs.items():
            step = median_step(count, steps, flags + more)
            speeds[name].append(step["tokens"] / step["seconds"])
    print("\n| Job | Tokens a second | Ratio | Its range |\n|---|---|---|---|")
    for name, found in speeds.items():
        ratios = [ours / one for ours, one in zip(found, speeds["1 process"], strict=True)]
        print(
            f"| {name} | {statistics.median(found):,.0f} | {statistics.median(ratios):.2f}x |"
            f" {min(ratios):.2f}x to {max(ratios):.2f}x |"
        )


def print_bytes(counts: list[int], flags: list[str]) -> None:
    print("\n| Ranks | Optimizer | Rank 0 gives MPI | On the wire, all ranks | A rank |")
    print("|---|---|---|---|---|")
    for ranks in counts:
        for name, more in MODES.items():
            step = median_step(ranks, 5, flags + more, **OVER_TCP)
            sizes = step["given"], step["wire"], step["wire"] // ranks
            print(f"| {ranks} | {name} | {' | '.join(f'{n:,}' for n in sizes)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to `zgrad train`.", allow_abbrev=False
    )
    parser.add_argument("--only", choices=["speed", "bytes"])
    parser.add_argument("--ranks", type=int, nargs="+", default=[2])
    parser.add_argument("--timed-steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rank-in", type=Path, help=argparse.SUPPRESS)
    args, flags = parser.parse_known_args()
    if args.rank_in:
        be_a_rank(args.rank_in, flags)
    print(f"{describe_host()}, of which each rank uses one")
    if args.only != "bytes":
        for ranks in args.ranks:
            print_speeds(ranks, args.timed_steps, args.rounds, flags)
    if args.only != "speed":
        print_bytes(args.ranks, flags)


if __name__ == "__main__":
    main()
