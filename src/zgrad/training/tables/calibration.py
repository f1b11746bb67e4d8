"""Keeping a rare class's probability right.

Training gets its mean right only for the noisy weights, with dropout. Without that noise, the
same mean logit gives a lower mean probability.
"""

from dataclasses import replace

import numpy as np

from zgrad.core.interop import from_numpy
from zgrad.models.tables.config import TableConfig
from zgrad.models.tables.model import TableModel
from zgrad.training.tables.outputs import predicted
from zgrad.training.tables.rows import Rows

_RARE = 0.1  # of an even share of the rows
_ROWS, _ROUNDS = 16_384, 50
_CLOSE_ENOUGH = 0.01  # in log-odds, so that calibrating again changes nothing


def calibration_rows(config: TableConfig, training: Rows) -> Rows | None:
    """A sample of each class, or None if no class is rare."""
    count = len(config.labels)
    if not count or min(config.priors) >= _RARE / count:
        return None
    targets = training.targets
    samples = [training.chosen(targets == n).sample(_ROWS // count) for n in range(count)]
    return replace(training, places=np.concatenate([sample.places for sample in samples]))


def calibrate(model: TableModel, rows: Rows) -> None:
    """Moves the biases until each class's mean probability is its share of the training rows."""
    priors, targets = np.array(model.config.priors), rows.targets
    weights = priors[targets] / np.bincount(targets)[targets]
    chances, factors = predicted(model, rows) + np.finfo(np.float32).tiny, np.ones_like(priors)
    for _ in range(_ROUNDS):
        scaled = chances * factors
        means = (scaled * (weights / scaled.sum(1))[:, None]).sum(0) / weights.sum()
        factors *= priors / means
    if np.ptp(shifts := np.log(factors)) > _CLOSE_ENOUGH:
        biases = model.members.output_bias.detach().view(-1, len(priors))
        biases.add_(from_numpy(shifts.astype(np.float32)))
