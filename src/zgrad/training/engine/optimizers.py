"""A run's optimizers, and its learning rate at each step."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from zgrad import optim
from zgrad.core.tensor import Tensor
from zgrad.distributed.optim import ZeroRedundancyOptimizer
from zgrad.models.pretrained import Pretrained
from zgrad.models.tables.model import TableModel
from zgrad.training.settings import TrainingSettings

Trainable = Pretrained | TableModel

# From the share of the steps after the warm-up that are done, to a height between 1 and 0.
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "constant": lambda _: 1.0,
}


class _Float32Muon(optim.Muon):
    """Rounding to bfloat16 takes time, and would magnify what the order of ranks' sums changes."""

    def _rounded(self, x: Tensor) -> Tensor:
        return x


def learning_rate(settings: TrainingSettings, step: int) -> float:
    """A linear warm-up, and then the schedule. Steps count from 1."""
    warm_up = math.ceil(settings.warm_up_share * settings.steps)
    step = min(step, settings.steps)  # which a dry run may pass
    if step <= warm_up:
        return settings.lr * step / warm_up
    height = _SCHEDULES[settings.schedule]((step - warm_up) / (settings.steps - warm_up))
    return settings.lr * (settings.final_lr_share + (1 - settings.final_lr_share) * height)


def optimizers_of(
    model: Trainable, parameters: Sequence[Tensor], settings: TrainingSettings, sharded: bool
) -> dict[str, optim.Optimizer]:
    """By their names in a checkpoint. Muon takes the blocks' matrices, and AdamW the rest."""

    def built(kind: type[optim.Optimizer], own: Sequence[Tensor], **options: Any) -> Any:
        groups: list[dict[str, Any]] = [
            {"params": [p for p in own if p.ndim > 1]},
            {"params": [p for p in own if p.ndim <= 1], "weight_decay": 0.0},
        ]
        options["weight_decay"] = settings.weight_decay
        if sharded:
            return ZeroRedundancyOptimizer(groups, kind, **options)
        return kind(groups, **options)

    if settings.optimizer == "sgd":
        return {"optimizer": built(optim.SGD, parameters, momentum=0.9)}
    blocks = model._blocks() if settings.optimizer == "muon" else []
    matrices = {p for block in blocks for p in block.parameters() if p.ndim == 2}
    rest = [p for p in parameters if p not in matrices]
    found = {"optimizer": built(optim.AdamW, rest, betas=(0.9, 0.95))}
    if own := [p for p in parameters if p in matrices]:
        found["muon"] = built(_Float32Muon, own, adjust_lr_fn="match_rms_adamw")
    return found
