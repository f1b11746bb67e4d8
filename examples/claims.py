"""Write synthetic insurance claims twice: as the EBCDIC records of claims.cpy, and as CSV.

python examples/claims.py FOLDER
"""

import argparse
import csv
import datetime
import math
import random
from pathlib import Path

CLAIMS = 2000
CAUSES = {"GLASS": -1.5, "STORM": -1.0, "CRASH": 0.0, "FIRE": 0.8, "THEFT": 1.5}  # with their risk
HEADER = ["CLAIM-ID", "FILED-ON", "BRANCH", "CAUSE", "AMOUNT", "POLICY-MONTHS", "HOLDER-AGE"]
HEADER += ["EARLIER-CLAIMS", *(f"EARLIER-AMOUNT({n})" for n in (1, 2, 3)), "FRAUD"]


def claim(number, draw):
    """Fraud is likelier for a large claim on a new policy, and after earlier claims."""
    day = datetime.date(2024, 1, 1) + datetime.timedelta(number * 366 // CLAIMS)
    cause, months = list(CAUSES)[int(draw() * 5)], int(120 * draw() ** 2)
    amount, *earlier = (round(100 * 300 ** draw(), 2) for _ in range(1 + int(4 * draw() ** 3)))
    risk = CAUSES[cause] + 0.8 * len(earlier) + 4 * (amount > 3000 and months < 18) - 3.5
    age = 18 + int(70 * draw()) if draw() < 0.95 else None
    return [
        *(1_000_001 + number, f"{day:%Y%m%d}", f"{1 + int(12 * draw()):03}", cause, amount),
        *(months, age, len(earlier), *earlier, *[None] * (3 - len(earlier))),
        "Y" if draw() < 1 / (1 + math.exp(-risk)) else "N",
    ]


def packed(amount):
    """Two digits in a byte, and then the sign. Low-values stand for no amount."""
    return bytes(5) if amount is None else bytes.fromhex(f"{round(100 * amount):09}C")


def record(row):
    number, day, branch, cause, amount, months, age, count, *earlier, fraud = row
    return b"".join(
        [
            f"{number}{day}{branch}{cause:8}".encode("cp037"),
            packed(amount),
            months.to_bytes(2, "big"),
            f"{'   ' if age is None else age:03}{count}".encode("cp037"),
            *map(packed, earlier),
            f"{fraud:>4}".encode("cp037"),
        ]
    )


def write(folder):
    draw = random.Random(0).random
    rows = [claim(number, draw) for number in range(CLAIMS)]
    (folder / "claims.dat").write_bytes(b"".join(map(record, rows)))
    with (folder / "claims.csv").open("w", newline="") as file:
        csv.writer(file).writerows([HEADER, *rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    write(parser.parse_args().folder)
