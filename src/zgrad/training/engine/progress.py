"""Runs a trainer in the terminal."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any, TextIO, cast

from tqdm import tqdm

from zgrad.formats.run_folder import RunFolder
from zgrad.formats.signals import handling, unhandled_signals
from zgrad.training import ranks
from zgrad.training.engine.loop import Diverged, Trainer
from zgrad.training.report.plot import write_loss_plot


class Stopped(SystemExit):
    """A signal has stopped a run, which is saved."""

    def __init__(self, signal: int) -> None:
        super().__init__(128 + signal)
        self.signal = signal


def follow(trainer: Trainer, validate_first: bool) -> int:
    """Train behind a progress bar and report. Returns the signal that stopped it early, or 0."""
    folder, steps, unit = trainer.folder, trainer.settings.steps, trainer.objective.unit
    if validate_first and not trainer.step and (scores := trainer.validate()):
        print(f"Validation loss at the start: {scores['val_loss']:.4f} {unit}", flush=True)
    with _deferred_signals() as received, _advised(folder):
        with _plotted(folder, unit):
            stopped_by = _train(trainer, received)
            if trainer.step < steps:
                trainer.save()
        if ranks.leads():
            _report(trainer, unit)
    return stopped_by if trainer.step < steps else 0


@contextmanager
def _advised(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Diverged as error:
        raise ValueError(f"{error}; start again in another --out, with a lower --lr") from None
    except OSError as error:
        error.strerror = (
            f"{error.strerror}; once that is put right, add --resume --out {folder.path}"
        )
        raise


def _report(trainer: Trainer, unit: str) -> None:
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
        for name in (name for name in trainer.objective.tracked if row[f"val_{name}"] is not None):
            print(
                f"Validation {name}: {row[f'val_{name}']:{'.2%' if name == 'accuracy' else '.4f'}}"
            )
    print(f"Run folder: {folder.path}")


def _train(trainer: Trainer, received: list[int]) -> int:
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
            if number := ranks.highest(received[0] if received else 0):
                return number
    return 0


@contextmanager
def _plotted(folder: RunFolder, unit: str) -> Iterator[None]:
    if not ranks.leads():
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
    """Collects the signals that would end the run, so that the step can finish and be saved."""
    received: list[int] = []

    def note(number: int) -> None:
        # Only a second Ctrl-C acts at once. Shells, launchers and the kernel repeat the others.
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    ctrl_c = [signal.SIGINT] * (signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    with (
        handling([*unhandled_signals(), *ctrl_c], note),  # MPI's libraries take SIGHUP and SIGUSR1
        redirect_stderr(cast(TextIO, _Dispensable(sys.stderr, received))),
    ):
        yield received


class _Dispensable:
    """A stream whose terminal or reader may go away. A broken pipe counts as its signal."""

    def __init__(self, stream: TextIO, received: list[int]) -> None:
        self._stream, self._received = stream, received

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            discard_output(self._stream)
            if isinstance(error, BrokenPipeError):
                self._received.append(signal.SIGPIPE)
        return len(text)


def discard_output(stream: TextIO) -> None:
    """From now on, so that Python's last flush does not fail too."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
