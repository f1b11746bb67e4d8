"""Synthetic tables whose truth is known."""

import csv
import datetime

import numpy as np

SMALL = "--members 2 --width 16 --batch-size 32"


def payments(count=240, seed=0):
    """Large payments on the web are frauds. `cost` follows the amount, and `noise` says nothing."""
    draws, rows = np.random.default_rng(seed), []
    for number in range(count):
        amount, shop = round(draws.uniform(1, 100), 2), str(draws.choice(["web", "bar", "fuel"]))
        rows.append(
            {
                "id": 1000 + number,
                "day": str(datetime.date(2024, 1, 1) + datetime.timedelta(number // 2)),
                "customer": f"c{number % 40}",
                "amount": amount,
                "shop": shop,
                "noise": "" if number % 7 == 0 else round(draws.normal(), 3),
                "fraud": "yes" if amount > 40 and shop == "web" else "no",
                "cost": round(3 * amount + 100 * (shop == "bar") + draws.normal(), 2),
            }
        )
    return rows


def write_csv(path, rows, names=None):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, names or list(rows[0]), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
