"""What the tasks share whose examples have a target, or IGNORED, for each token."""

from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.interop import from_numpy
from zgrad.core.tensor import Tensor
from zgrad.models.families.packing import Packing, tokens_at
from zgrad.nn import functional as F
from zgrad.ops.nn.losses.linear_cross_entropy import IGNORED
from zgrad.training.batches import Batch
from zgrad.training.examples import Example
from zgrad.training.tasks.task import Task


def learned(example: Example) -> Array:
    """The targets that are not IGNORED."""
    targets = np.asarray(example.targets, np.int64)
    counted: Array = targets[targets != IGNORED]
    return counted


class PerToken(Task):
    def weight(self, batch: Batch) -> float:
        return sum(len(learned(example)) for example in batch)

    def token_logits(self, model: Any, batch: Batch) -> Tensor:
        """(targets, classes), row after row. The last block and the head compute no others."""
        packing = Packing.of([example.tokens for example in batch], self._shares(batch))
        has_target = np.concatenate([example.targets for example in batch]) != IGNORED
        wanted, readers = np.unique(np.concatenate(packing.places)[has_target], return_inverse=True)
        logits = self.logits(model, batch, packing._replace(wanted=wanted))[0]
        return tokens_at(logits, readers) if self._shares(batch) else logits

    def loss(self, model: Any, batch: Batch, divisor: float) -> Tensor:
        targets = from_numpy(np.concatenate(list(map(learned, batch))))
        return F.cross_entropy(self.token_logits(model, batch), targets, reduction="sum") / divisor
