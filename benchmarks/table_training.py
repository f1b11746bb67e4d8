"""What training on a synthetic table costs: beside the `tabm` package, at most, and in memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.timing import describe_host, markdown
from table_loading import FIELDS, write_data

ROWS, COLUMNS, BATCH, RATE = 50_000, 20, 512, 0.015


def peak_bytes(records: int) -> int:
    """Of a whole run but for its number of steps, on the records that table_loading.py reads."""
    with tempfile.TemporaryDirectory() as folder:
        write_data(path := Path(folder, "fixed.data"), "fixed", records)
        flags = ["--data", path, "--copybook", path.with_suffix(".cpy"), "--out", f"{folder}/run"]
        command = [sys.executable, "-m", "zgrad", "train", *flags, "--target", "F0", "--steps", "8"]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"training on {records:,} records failed")
    return usage.ru_maxrss * 1024


def synthetic(rows: int, seed: int):
    """Friedman's first problem, with more columns of noise."""
    import numpy as np

    draws = np.random.default_rng(seed)
    x = draws.random((rows, COLUMNS), np.float32)
    a, b, c, d, e = x.T[:5]
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return x, y + draws.standard_normal(rows, np.float32)


def with_zgrad(x, y, **settings):
    """The time includes reading the columns, validating and saving checkpoints."""
    import zgrad

    estimator = zgrad.tabular.Regressor(batch_size=BATCH, patience=10**6, **settings)
    start = time.perf_counter()
    model = estimator.fit(x, y)
    return time.perf_counter() - start, model


def with_tabm(x, y, like):
    """The same sizes and steps as the estimator `like`. Only the steps are timed."""
    import rtdl_num_embeddings as embeddings
    import tabm
    import torch

    import zgrad

    torch.set_num_threads(zgrad.get_num_threads())
    torch.manual_seed(0)
    config, steps = like.model_.config, like.n_iter_
    inputs, targets = torch.from_numpy(x), torch.from_numpy((y - y.mean()) / y.std())
    bins = embeddings.compute_bins(inputs, len(config.scales[0].centres))
    model = tabm.TabM.make(
        n_num_features=COLUMNS,
        d_out=1,
        num_embeddings=embeddings.PiecewiseLinearEmbeddings(
            bins, config.embedding, activation=False, version="B"
        ),
        arch_type="tabm-mini",
        k=config.members,
        n_blocks=config.layers,
        d_block=config.width,
        dropout=config.dropout,
    )
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    start = time.perf_counter()
    for rows in torch.randint(len(x), (steps, BATCH)):
        optimizer.zero_grad()
        (model(inputs[rows])[..., 0] - targets[rows, None]).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    seconds = time.perf_counter() - start

    @torch.no_grad()
    def predict(x):
        return model.eval()(torch.from_numpy(x)).mean(1)[:, 0].numpy() * y.std() + y.mean()

    return seconds, predict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=float, default=6, help="beside tabm; 0 for no such rows")
    parser.add_argument("--short", action="store_true", help="leave out the longest default run")
    parser.add_argument(
        "--records", type=int, nargs=2, help="measure memory at two sizes, such as 1000000 10000000"
    )
    options = parser.parse_args()
    # First, since a child's peak starts from its parent's.
    peaks = [peak_bytes(records) for records in options.records or ()]
    print(f"Synthetic data; {describe_host()}\n")

    (x, y), (test_x, test_y), lines = synthetic(ROWS, 0), synthetic(5000, 1), []

    def report(name: str, steps: int, seconds: float, predict) -> None:
        error = ((predict(test_x) - test_y) ** 2).mean() ** 0.5
        lines.append([name, f"{steps:,}", f"{seconds:.1f}", f"{error:.3f}"])

    if options.epochs:
        seconds, model = with_zgrad(x, y, epochs=options.epochs)
        report(f"zgrad, {options.epochs:g} epochs", model.n_iter_, seconds, model.predict)
        report(f"`tabm`, {options.epochs:g} epochs", model.n_iter_, *with_tabm(x, y, model))
    if not options.short:
        seconds, model = with_zgrad(x, y)
        report("zgrad's default, if it never stops early", model.n_iter_, seconds, model.predict)
    print(markdown([f"{ROWS:,} rows of {COLUMNS} numbers", "Steps", "Seconds", "Test RMSE"], lines))
    if peaks:
        few, many = options.records
        growth = (peaks[1] - peaks[0]) / (many - few) / len(FIELDS)
        print(
            f"\nFrom {few:,} to {many:,} records of {len(FIELDS)} fields, a run's peak memory grows"
            f" from {peaks[0] / 1e6:,.0f} MB to {peaks[1] / 1e6:,.0f} MB, or {growth:.1f} bytes a"
            " field."
        )


if __name__ == "__main__":
    main()
