"""Score card transactions for fraud from each one and the six before it, with a two-layer LSTM.

--csv takes a table with a header and a row for each transaction, oldest first. One column says
whether it was fraud (1 or 0, yes or no, true or false), and one may name the card. Of the others,
numbers are scaled and text becomes categories. Without --csv, the data is synthetic.
The last fifth of the rows is held out, and precision and recall are measured on it.
"""

import argparse
import csv
import re
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from offload_share import MODES, reported_offload

import zgrad
from zgrad import nn
from zgrad.nn import functional as F

HISTORY, WIDTH, BATCH = 7, 200, 128
MOST_CATEGORIES = 32  # of one column; rarer values set none of its features
LABELS = {"1": 1, "yes": 1, "true": 1, "0": 0, "no": 0, "false": 0}
MISSING = ("", "na", "n/a", "null")

Table = dict[str, list[str]]


def synthetic_table(rows: int) -> Table:
    """Each card has its own usual amount and region. A thief spends far more, mostly elsewhere.

    So a transaction says little on its own: what gives it away is the card's history.
    """
    random, cards = np.random.default_rng(0), max(rows // 100, 1)
    card, fraud = random.integers(cards, size=rows), random.random(rows) < 0.04
    usual, home = random.normal(3, 1.2, cards)[card], random.integers(6, size=cards)[card]
    away = random.random(rows) < np.where(fraud, 0.8, 0.05)
    online = random.random(rows) < np.where(fraud, 0.7, 0.3)
    columns = {
        "card": card,
        "amount": np.exp(usual + random.normal(0, 0.4, rows) + 1.8 * fraud).round(2),
        "region": np.array(list("ABCDEF"))[(home + away * random.integers(1, 6, rows)) % 6],
        "channel": np.where(online, "online", "chip"),
        "fraud": fraud,
    }
    return {name: [str(value) for value in column] for name, column in columns.items()}


def plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()


def read_table(path: Path) -> Table:
    with path.open(newline="", encoding="utf-8-sig") as file:
        delimiter = max(",;\t", key=file.readline().count)
        file.seek(0)
        cells = (list(map(plain, row)) for row in csv.reader(file, delimiter=delimiter))
        header, *rows = list(filter(any, cells)) or [[]]
    if delimiter == ";":  # spreadsheets use that where the comma is the decimal point
        rows = [[re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell) for cell in row] for row in rows]
    for number, row in enumerate(rows, 1):
        if len(row) != len(header):
            raise ValueError(f"row {number} has {len(row)} fields, and the header {len(header)}")
    return {name: [row[i] for row in rows] for i, name in enumerate(header) if name}


def as_number(value: str) -> float | None:
    try:
        return float("nan" if value in MISSING else value.replace("$", ""))
    except ValueError:
        return None


def encoded(name: str, column: list[str], training_rows: int) -> np.ndarray:
    """(rows, features). Scales and categories come from the training rows alone."""
    parsed = list(map(as_number, column))
    if parsed.count(None) > sum(value not in MISSING for value in column) / 2:
        common = Counter(column[:training_rows]).most_common(MOST_CATEGORIES)
        return np.array(column)[:, None] == np.array([value for value, _ in common])
    if None in parsed:
        row = parsed.index(None)
        raise ValueError(
            f"column {name!r} is mostly numbers, but row {row + 1} has {column[row]!r}"
        )
    numbers = np.array(parsed)
    known = np.isfinite(numbers)
    numbers = np.arcsinh(np.where(known, numbers, 0))  # like a logarithm, but for any sign
    seen = numbers[:training_rows]
    scaled = (numbers - seen.mean()) / (seen.std() or 1)
    return np.stack([scaled] if known.all() else [scaled, known], 1)


def histories(cards: list[str]) -> np.ndarray:
    """(rows, HISTORY): the card's latest rows, up to each one. -1 is from before its first."""
    latest: dict[str, list[int]] = defaultdict(lambda: [-1] * HISTORY)
    result = np.empty((len(cards), HISTORY), np.int64)
    for row, card in enumerate(cards):
        result[row] = latest[card] = [*latest[card][1:], row]
    return result


class Transactions:
    def __init__(self, table: Table, label: str, card: str | None) -> None:
        for name in filter(None, (label, card)):
            if name not in table:
                raise ValueError(f"there is no column {name!r} among {list(table)}")
        marks = [value.lower() for value in table.pop(label)]
        if unknown := set(marks) - set(LABELS):
            raise ValueError(
                f"column {label!r} has {min(unknown)!r}, which is none of {list(LABELS)}"
            )
        self.labels = zgrad.tensor([LABELS[mark] for mark in marks])
        self.training_rows = len(marks) * 4 // 5
        self.histories = zgrad.tensor(histories(table.pop(card) if card else [""] * len(marks)))
        if not table or len(set(self.labels[: self.training_rows].tolist())) < 2:
            raise ValueError("training needs a column of features, and rows with and without fraud")
        features = np.hstack([encoded(*item, self.training_rows) for item in table.items()])
        # Row -1 is all zeros.
        self.features = zgrad.tensor(np.pad(features, [(0, 1), (0, 0)]), dtype=zgrad.float32)

    def sequences(self, rows: zgrad.Tensor) -> zgrad.Tensor:
        return self.features[self.histories[rows]]


class Scorer(nn.Module):
    """(batch, HISTORY, features) -> the logits (batch, 2) of the last one being honest or fraud."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.rnn = nn.LSTM(features, WIDTH, num_layers=2, batch_first=True)
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, sequences: zgrad.Tensor) -> zgrad.Tensor:
        states, _ = self.rnn(sequences)
        return self.head(states[:, -1])


def evaluate(model: Scorer, data: Transactions) -> str:
    rows = zgrad.arange(data.training_rows, len(data.labels))
    with zgrad.no_grad():
        flags = zgrad.cat([model(data.sequences(part)).argmax(1) for part in rows.split(8 * BATCH)])
    fraud = data.labels[rows]
    caught, flagged, actual = (int(x.sum()) for x in (flags * fraud, flags, fraud))
    precision, recall = (f"{caught / count:.1%}" if count else "-" for count in (flagged, actual))
    return (
        f"precision {precision}, recall {recall} ({caught} of {actual} caught, {flagged} flagged)"
    )


def train(data: Transactions, epochs: int) -> None:
    model = Scorer(data.features.size(1))
    optimizer = zgrad.optim.AdamW(model.parameters())
    steps = epochs * -(-data.training_rows // BATCH)
    schedule = zgrad.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    # Fraud is rare, so it weighs more; but not in full, which would flag far too much.
    rate = data.labels[: data.training_rows].float().mean().item()
    weight = zgrad.tensor([1, ((1 - rate) / rate) ** 0.25])

    for epoch in range(1, epochs + 1):
        total = 0.0
        for rows in zgrad.randperm(data.training_rows).split(BATCH):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(data.sequences(rows)), data.labels[rows], weight)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            total += loss.item() * len(rows) / data.training_rows
        print(f"epoch {epoch}: loss {total:.4f}, {evaluate(model, data)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv", type=Path)
    parser.add_argument("--label", type=plain, default="fraud", help="the column that marks fraud")
    parser.add_argument(
        "--card", type=plain, help="the column that names the card (default: card, if any)"
    )
    parser.add_argument("--size", type=int, default=50_000, help="rows of synthetic data")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--nnpa", default="auto", choices=MODES)
    options = parser.parse_args()
    if min(options.size, options.epochs) < 1:
        parser.error("--size and --epochs must be positive")

    source = options.csv or "synthetic data"
    try:
        table = read_table(options.csv) if options.csv else synthetic_table(options.size)
        card = options.card or ("card" if "card" in table else None)
        data = Transactions(table, options.label, card)
    except (OSError, ValueError, csv.Error) as error:
        parser.error(f"{source}: {error}")
    print(f"{source}: {len(data.labels)} transactions, {int(data.labels.sum())} of them fraud")

    zgrad.manual_seed(0)
    with reported_offload(options.nnpa):
        train(data, options.epochs)


if __name__ == "__main__":
    main()
