"""What a run would see and what it would cost, before it starts."""

import itertools
import time
from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from zgrad.training import ranks
from zgrad.training.engine.job import Job
from zgrad.training.engine.loop import Trainer, steps_in_epoch
from zgrad.training.engine.memory import gigabytes

_ROWS, _LONGEST_TEXT = 3, 600
_TIMED_SECONDS, _MOST_TIMED_STEPS = 2.0, 20
_SAMPLED_STEPS = 200  # whose mean size stands for that of all
_FORWARD_SHARE = 0.4  # of a step's time


def preview(job: Job) -> Iterator[str]:
    """Lines about the data."""
    for example in itertools.islice(itertools.chain.from_iterable(job.batches.epoch(0, 0)), _ROWS):
        yield job.records[0][example.row].place if job.records else "An example"
        for heading, text in job.objective.shown(example):
            yield f"  {heading:8} {_shortened(text)}"
        yield ""
    if job.lengths is not None:
        least, middle, most, longest = np.percentile(job.lengths, [0, 50, 95, 100])
        yield (
            f"Tokens in an example: shortest {least:,.0f}, median {middle:,.0f}, 95th percentile"
            f" {most:,.0f}, longest {longest:,.0f}; {job.lengths.sum():,} in all"
        )
    yield job.summary


def costs(job: Job, trainer: Trainer) -> Iterator[str]:
    """Lines about the whole run, from a few steps that are taken and thrown away."""
    settings, size = job.settings, job.objective.size
    sampled = itertools.islice(trainer.remaining_steps(), min(_SAMPLED_STEPS, settings.steps))
    work = settings.steps * np.mean([sum(map(size, batches)) for batches in sampled])
    validations = -(-settings.steps // settings.eval_every) + job.is_pretrained
    work += validations * _FORWARD_SHARE * sum(map(size, job.validation()))

    trainer.model.train()
    timed, start = list[tuple[float, int]](), time.perf_counter()
    for batches in itertools.islice(trainer.remaining_steps(), _MOST_TIMED_STEPS):
        timed.append((trainer.take_step(batches)["seconds"], sum(map(size, batches))))
        if ranks.highest(int(len(timed) > 2 and time.perf_counter() - start > _TIMED_SECONDS)):
            break
    seconds, done = np.sum(timed[1:], 0)  # the first step also allocates the memory
    epochs = settings.steps / steps_in_epoch(job.batches, settings.accumulate)
    yield f"Steps: {settings.steps:,}, which is {epochs:,.2f} epochs"
    yield (
        f"Expected time: about {timedelta(seconds=max(1, round(work * seconds / done)))}, judging"
        f" by {len(timed) - 1} steps on this machine"
    )
    yield f"Expected memory: at least {gigabytes(job.memory)}{' a rank' * (ranks.size() > 1)}"
    yield "This was a dry run, so nothing was saved."


def _shortened(text: str) -> str:
    """In quotes, so that spaces, line ends and control characters show."""
    if len(text) <= _LONGEST_TEXT:
        return repr(text)
    half = _LONGEST_TEXT // 2
    return f"{text[:half]!r} ... {len(text) - 2 * half:,} more characters ... {text[-half:]!r}"
