"""Runs a trainer in the terminal."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tqdm import tqdm

from zgrad.training.loop import Trainer
from zgrad.training.plot import write_loss_plot


def follow(trainer: Trainer[Any], unit: str) -> int:
    """Train behind a progress bar, report the outcome, and return the exit status."""
    folder, steps = trainer.folder, trainer.settings.steps
    try:
        with _deferred_signals() as received:
            _train(trainer, received)
            if trainer.step < steps:
                trainer.save()
    except BaseException:
        with suppress(OSError):  # a full disk stops the plot too, and the first error says more
            write_loss_plot(folder, unit)
        raise
    write_loss_plot(folder, unit)

    for count, what in (
        (trainer.empty_batches, "batches that had no target"),
        (trainer.non_finite_steps, "steps whose loss or gradient was not finite"),
    ):
        if count:
            print(f"Skipped {count} {what}.", file=sys.stderr)
    if trainer.step < steps:
        print(
            f"Stopped after step {trainer.step}. To continue, add --resume --out {folder.path}",
            file=sys.stderr,
        )
        return 128 + received[0]
    for row in [row for row in folder.metrics() if row.get("val_loss") is not None][-1:]:
        print(f"Validation loss: {row['val_loss']:.4f} {unit}")
        if "val_accuracy" in row:
            print(f"Validation accuracy: {row['val_accuracy']:.2%}")
    print(f"Run folder: {folder.path}")
    return 0


def _train(trainer: Trainer[Any], received: list[int]) -> None:
    shown: dict[str, str] = {}
    interval = 0.1 if sys.stderr.isatty() else 5  # a log file needs few updates
    with tqdm(
        total=trainer.settings.steps, initial=trainer.step, unit="step", mininterval=interval
    ) as bar:
        for metrics in trainer.run():
            shown["loss"] = f"{metrics['loss']:.3f}"
            shown["tokens/s"] = f"{metrics['tokens'] / metrics['seconds']:,.0f}"
            if "val_loss" in metrics:
                shown["val_loss"] = f"{metrics['val_loss']:.3f}"
            bar.set_postfix(shown, refresh=False)
            bar.update()
            if received:
                return


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, so that the step can finish. A second one acts at once."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
