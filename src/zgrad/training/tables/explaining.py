"""How far each column moved a row's score, by integrated gradients (arXiv 1703.01365)."""

import numpy as np

from zgrad.autograd.engine import grad
from zgrad.backends.storage import Array
from zgrad.core.grad_mode import enable_grad, no_grad
from zgrad.core.interop import from_numpy
from zgrad.core.tensor import Tensor
from zgrad.models.tables.model import TableModel
from zgrad.training.tables.rows import Rows

_NEVER = -1e4  # a log-probability; infinity would not fit the NNPA's numbers
_POINTS = 8  # on the way from the average row's embeddings to the row's own


def effects(model: TableModel, rows: Rows, classes: Array | None) -> Array:
    """(rows, columns), in the target's units or else in the log-odds of each row's class.

    A row's effects add up to about its distance from the average row.
    """
    config = model.config
    with no_grad():
        average = model.embeddings.mean()
        way = model.embeddings(*rows.inputs()) - average
    slopes = np.zeros(way.shape)
    for step in range(_POINTS):
        point = (average + way * ((step + 0.5) / _POINTS)).requires_grad_()
        with enable_grad():
            outputs = model.members(point)
            score = outputs.mean(0) if classes is None else _log_odds(outputs, classes)
            slopes += grad(score.sum(), point)[0].numpy()
    found = np.zeros((len(config.columns), len(rows)))
    np.add.at(found, config.owners, (slopes * way.numpy()).sum(2).T * (config.spread / _POINTS))
    return found.T


def _log_odds(logits: Tensor, classes: Array) -> Tensor:
    """From (members, rows, labels) to (rows)."""
    logs = logits.log_softmax(2).logsumexp(0)
    is_own = from_numpy(classes[:, None] == np.arange(logs.shape[1]))
    own, others = (logs.masked_fill(mask, _NEVER).logsumexp(1) for mask in (~is_own, is_own))
    return own - others
