"""Runs a trainer in the terminal."""

import math
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any, TextIO, cast

from tqdm import tqdm

from zgrad.formats.run_folder import Metrics, RunFolder
from zgrad.formats.signals import handling, unhandled_signals
from zgrad.training import ranks
from zgrad.training.engine.job import Job
from zgrad.training.engine.loop import Diverged, Trainer
from zgrad.training.printing import figure
from zgrad.training.report.page import Report
from zgrad.training.report.tracking import Tracker
from zgrad.training.tasks.task import Scores


class Stopped(SystemExit):
    """A signal has stopped a run, which is saved."""

    def __init__(self, signal: int) -> None:
        super().__init__(128 + signal)
        self.signal = signal


def follow(job: Job, trainer: Trainer, tracker: Tracker, with_text: bool) -> int:
    """Train behind a progress bar and report. Returns the signal that stopped it early, or 0."""
    folder, unit = trainer.folder, trainer.objective.unit
    if job.is_pretrained and not trainer.step and (start := trainer.validate()):
        print(f"Validation loss at the start: {figure(start['loss'])} {unit}", flush=True)

    def report(outcome: str, scores: Scores) -> None:
        if ranks.leads():
            records = job.records[1] if job.records else None
            page = Report(outcome, unit, job.parameters, trainer.start, scores, records, with_text)
            page.write(folder)

    with _deferred_signals() as received, _advised(folder):
        try:
            with tracker.following(
                folder.path, job.parameters, trainer.step, lambda: trainer.is_finished
            ) as log:
                stopped_by = _train(trainer, received, log)
            if not trainer.is_finished:
                trainer.save()
        except BaseException:
            # A full disk stops the report too, and the first error says more.
            with suppress(OSError):
                report(f"The run failed at step {trainer.step:,}.", {})
            raise
        step, scores = trainer.conclude() if trainer.is_finished else (trainer.step, {})
        report(outcome := _outcome(trainer, step), scores)
        _print_result(trainer, outcome, scores)
    return 0 if trainer.is_finished else stopped_by


def _outcome(trainer: Trainer, result: int) -> str:
    """`result` is the step whose weights the run ends on."""
    settings, last = trainer.settings, trainer.step
    if not trainer.is_finished:
        return f"Stopped after step {last}. To continue, add --resume --out {trainer.folder.path}"
    said = f"Finished after step {last}"
    if trainer.stopped_early:
        said += f" of {settings.steps}, since --patience {settings.patience} ran out"
    if settings.checkpoint == "best" and trainer.best and trainer.best.step == result:
        said += f". The run ends on its best checkpoint, from step {result}"
    return f"{said}."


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


def _print_result(trainer: Trainer, outcome: str, scores: Scores) -> None:
    for count, what in (
        (trainer.empty_batches, "batches that had no target"),
        (trainer.non_finite_steps, "steps whose loss or gradient was not finite"),
    ):
        if count:
            print(f"Skipped {count} {what}.", file=sys.stderr)
    if trainer.best or not trainer.is_finished:
        print(outcome, file=sys.stderr)
    if not trainer.is_finished:
        return
    if scores:
        print(f"Validation loss: {figure(scores['loss'])} {trainer.objective.unit}")
    for name in trainer.objective.tracked:
        if (score := scores.get(name)) is not None and math.isfinite(score):
            print(f"Validation {name}: {f'{score:.2%}' if name == 'accuracy' else figure(score)}")
    print(f"Run folder: {trainer.folder.path}")


def _train(trainer: Trainer, received: list[int], log: Callable[[Metrics], None]) -> int:
    """Returns the signal that some rank received, if that stopped it, or else 0."""
    shown, speed = dict[str, str](), f"{trainer.objective.counted}/s"
    interval = 0.1 if sys.stderr.isatty() else 5  # a log file needs few updates
    with tqdm(
        total=trainer.settings.steps, initial=trainer.step, unit="step", mininterval=interval
    ) as bar:
        for metrics in trainer.run():
            log(metrics)
            shown["loss"] = f"{metrics['loss']:.3f}"
            shown[speed] = f"{metrics['tokens'] / metrics['seconds']:,.0f}"
            if "val_loss" in metrics:
                shown["val_loss"] = f"{metrics['val_loss']:.3f}"
            bar.set_postfix(shown, refresh=False)
            bar.update()
            if number := ranks.highest(received[0] if received else 0):
                return number
    return 0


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
