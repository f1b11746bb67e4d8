"""What an ensemble's outputs, of (members, rows, outputs), come to: a loss, or predictions."""

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.grad_mode import no_grad
from zgrad.core.interop import from_numpy, values_of
from zgrad.core.tensor import Tensor
from zgrad.models.tables.config import TableConfig
from zgrad.models.tables.model import TableModel
from zgrad.nn import functional as F
from zgrad.training.tables.rows import Rows
from zgrad.training.tasks import metrics

ROWS_AT_ONCE = 256


def targets_of(config: TableConfig, rows: Rows) -> Tensor:
    """Classes, or numbers in standard deviations from their mean."""
    if config.labels:
        return from_numpy(rows.targets.astype(np.int64))
    return from_numpy(((rows.targets - config.mean) / config.spread).astype(np.float32))


def summed_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Each member answers for itself, which keeps them different. This is their mean."""
    if targets.is_floating_point():
        return (outputs[..., 0] - targets).square().sum() / len(outputs)
    each = targets.repeat(len(outputs))
    return F.cross_entropy(outputs.flatten(0, 1), each, reduction="sum") / len(outputs)


def as_predictions(config: TableConfig, outputs: Array) -> Array:
    """(rows, labels) of probabilities or (rows, 1) of scores, in float64."""
    each = metrics.softmax(outputs) if config.labels else outputs.astype(np.float64)
    found: Array = each.mean(0) * config.spread + config.mean
    return found


@no_grad()
def predicted(model: TableModel, rows: Rows, batch_size: int = ROWS_AT_ONCE) -> Array:
    outputs = (model.members(model.embeddings(*x.inputs())) for x in rows.pieces(batch_size))
    return np.concatenate([as_predictions(model.config, values_of(x)) for x in outputs])
