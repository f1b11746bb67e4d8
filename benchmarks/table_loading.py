"""The time and the memory that it takes to load synthetic records of 30 fields as typed columns.

Each figure is a new process's, from its start until every column is recognised and decoded.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.timing import describe_host

DIFFERENT = 50_000  # records, which the file repeats
# Each kind of field: how many there are, its clauses, a value, and that value in CSV and in bytes.
KINDS = [
    (10, "PIC S9(7)V99 COMP-3", lambda x: int(1e8**x), lambda n: f"{n / 100:.2f}", "{:09}C"),
    (8, "PIC 9(6)", lambda x: int(1e6 * x), str, None),
    (4, "PIC S9(9) COMP", lambda x: int(1e5**x), str, "{:08X}"),
    (2, "PIC 9(8)", lambda x: 20240101 + int(12 * x) * 100 + int(1e4 * x) % 28, str, None),
    (6, "PIC X(8)", lambda x: f"KIND{int(500**x)}", str, None),
]
FIELDS = [kind[1:] for kind in KINDS for _ in range(kind[0])]
CASES = {
    "fixed": "Fixed-length EBCDIC records",
    "variable": "The same with record descriptor words",
    "csv": "The same as CSV",
}


def encoded(value: int | str, clauses: str, hexadecimal: str | None) -> bytes:
    if hexadecimal:
        return bytes.fromhex(hexadecimal.format(value))
    return f"{value:{'' if 'X' in clauses else 0}{clauses[-2]}}".encode("cp037")


def write_data(path: Path, case: str, count: int) -> None:
    draw, rows = random.Random(0).random, []
    for _ in range(DIFFERENT):
        if case == "csv":
            rows.append(
                ",".join(show(value(draw())) for _, value, show, _ in FIELDS).encode() + b"\n"
            )
            continue
        record = b"".join(encoded(value(draw()), x, form) for x, value, _, form in FIELDS)
        word = (len(record) + 4).to_bytes(2, "big") + bytes(2)
        rows.append(word * (case == "variable") + record)
    header = ",".join(f"F{n}" for n in range(len(FIELDS))) + "\n"
    with path.open("wb") as file:
        file.write(header.encode() * (case == "csv"))
        file.writelines(b"".join(rows[: count - start]) for start in range(0, count, DIFFERENT))
    entries = (f"05 F{n} {field[0]}.\n" for n, field in enumerate(FIELDS))
    path.with_suffix(".cpy").write_text("".join(entries))


def load(path: Path) -> None:
    from zgrad.data.columns import read_table
    from zgrad.data.reading import Reading

    copybook = None if path.stem == "csv" else str(path.with_suffix(".cpy"))
    if len(read_table(path, Reading(copybook=copybook)).description.used) != len(FIELDS):
        sys.exit("some columns were left out")


def measure(case: str, count: int) -> tuple[float, float, int]:
    """Seconds, processor seconds, and the peak of resident memory in bytes."""
    with tempfile.TemporaryDirectory() as folder:
        write_data(path := Path(folder, f"{case}.data"), case, count)
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, __file__, "--load", path])
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"loading {case} failed")
        return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument(
        "--most", type=int, default=10_000_000, help="for the first case; 0 for none"
    )
    parser.add_argument("--load", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.load:
        load(options.load)
        return

    sizes = [(case, options.records) for case in options.cases]
    sizes += [(options.cases[0], options.most)] * bool(options.most)
    results = [(case, count, *measure(case, count)) for case, count in sizes]
    # Only now, since a child's peak starts from its parent's.
    print(f"Synthetic data; {describe_host()}\n")
    print(
        "| File | Records | Seconds | Processor seconds | Peak memory | Of that, for each field |"
    )
    print("|---|---|---|---|---|---|")
    for case, count, seconds, busy, peak in results:
        print(
            f"| {CASES[case]} | {count:,} | {seconds:.1f} | {busy:.1f} | {peak / 1e6:,.0f} MB |"
            f" {peak / count / len(FIELDS):.1f} bytes |"
        )


if __name__ == "__main__":
    main()
