"""Runs a trainer in the terminal."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tqdm import tqdm

from zgrad.training import team
from zgrad.training.loop import Trainer
from zgrad.training.plot import write_loss_plot
from zgrad.training.run_folder import RunFolder


def follow(trainer: Trainer[Any], unit: str) -> int:
    """Train behind a progress bar, report the outcome, and return the exit status."""
    folder, steps = trainer.folder, trainer.settings.steps
    with _plotted(folder, unit), _deferred_signals() as received:
        stopped_by = _train(trainer, received)
        if trainer.step < steps:
            trainer.save()
    status = 128 + stopped_by if trainer.step < steps else 0
    if team.leads():
        _report(trainer, unit)
    return status


def _report(trainer: Trainer[Any], unit: str) -> None:
    folder = trainer.folder
    for count, what in (
        (trainer.empty_batches, "batches that had no target"),
        (trainer.non_finite_steps, "steps whose loss or gradient was not finite"),
    ):
        if count:
            print(f"Skipped {count} {what}.", file=sys.stderr)
    if trainer.step < trainer.settings.steps:
        print(
            f"Stopped after step {trainer.step}. To continue, add --resume --out {folder.path}",
            file=sys.stderr,
        )
        return
    for row in [row for row in folder.metrics() if row.get("val_loss") is not None][-1:]:
        print(f"Validation loss: {row['val_loss']:.4f} {unit}")
        if "val_accuracy" in row:
            print(f"Validation accuracy: {row['val_accuracy']:.2%}")
    print(f"Run folder: {folder.path}")


def _train(trainer: Trainer[Any], received: list[int]) -> int:
    """Returns the signal that some rank received, if that stopped it, or else 0."""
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
            if number := team.highest(max(received, default=0)):
                return number
    return 0


@contextmanager
def _plotted(folder: RunFolder, unit: str) -> Iterator[None]:
    if not team.leads():
        yield
        return
    try:
        yield
    except BaseException:
        with suppress(OSError):  # a full disk stops the plot too, and the first error says more
            write_loss_plot(folder, unit)
        raise
    write_loss_plot(folder, unit)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, so that the step can finish. A second one acts at once."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        # A rank may get one SIGTERM twice: from whoever ends the job, and through the launcher.
        if received and (number == signal.SIGINT or team.size() == 1):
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
