"""The training loop."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from zgrad import nn, optim
from zgrad.autograd.generator import get_rng_state, set_rng_state
from zgrad.autograd.grad_mode import no_grad
from zgrad.autograd.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.training.batches import IGNORED, Batch, Batches
from zgrad.training.run_folder import Metrics, RunFolder
from zgrad.training.settings import TrainingSettings

MAX_NON_FINITE_STEPS = 10  # in a row


class Diverged(Exception):
    """The loss or its gradient has stopped being finite."""


def summed_loss(model: nn.Module, batch: Batch) -> Tensor:
    logits = model(batch.inputs).flatten(0, -2)
    return F.cross_entropy(logits, batch.targets.flatten(), ignore_index=IGNORED, reduction="sum")


@no_grad()
def evaluate(model: nn.Module, batches: Iterable[Batch]) -> float:
    """The mean loss of all the targets."""
    was_training = model.training
    model.eval()
    sums = [(summed_loss(model, batch).item(), batch.target_count) for batch in batches]
    model.train(was_training)
    return float(sum(loss for loss, _ in sums) / sum(count for _, count in sums))


def steps_in_epoch(data: Batches, accumulate: int) -> int:
    return -(-len(data) // accumulate)


def learning_rate(settings: TrainingSettings, step: int) -> float:
    """A linear warm-up, then half a cosine wave. Steps count from 1."""
    warm_up = math.ceil(settings.warm_up_share * settings.steps)
    if step <= warm_up:
        return settings.lr * step / warm_up
    height = (1 + math.cos(math.pi * (step - warm_up) / (settings.steps - warm_up))) / 2
    return settings.lr * (settings.final_lr_share + (1 - settings.final_lr_share) * height)


class Trainer:
    """Trains a model with AdamW, writing metrics and checkpoints to a run folder."""

    def __init__(
        self,
        model: nn.Module,
        data: Batches,
        validation: Callable[[], Iterable[Batch]],
        settings: TrainingSettings,
        folder: RunFolder,
    ) -> None:
        self.model, self.data, self.validation = model, data, validation
        self.settings, self.folder = settings, folder
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.parameters if p.ndim > 1]},
            {"params": [p for p in self.parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=settings.weight_decay)
        self.step = 0
        self.empty_batches = 0  # skipped for having no target
        self.non_finite_steps = 0  # skipped for a NaN or an infinity
        self._non_finite_streak = 0

    def run(self) -> Iterator[Metrics]:
        """Take the remaining steps, yielding after each. Between two, `save` is safe to call."""
        settings = self.settings
        self.model.train()
        for batches in itertools.islice(self._remaining_steps(), settings.steps - self.step):
            self.step += 1
            metrics = self._take_step(batches)
            is_last = self.step == settings.steps
            if is_last or self.step % settings.eval_every == 0:
                metrics["val_loss"] = evaluate(self.model, self.validation())
            self.folder.log(metrics)
            hopeless = self._non_finite_streak >= (1 if is_last else MAX_NON_FINITE_STEPS)
            if hopeless or not math.isfinite(metrics.get("val_loss", 0)):
                raise Diverged(f"the loss or its gradient is not finite at step {self.step}")
            if is_last or self.step % settings.save_every == 0:
                self.save()
            yield metrics

    def save(self) -> None:
        """Write a checkpoint, unless it might push out a healthier one."""
        if not self._non_finite_streak:
            self.folder.save_checkpoint(self.step, self._state())

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.model.load_state_dict(checkpoint["model"])
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        set_rng_state(checkpoint["rng"])
        self.step = checkpoint["step"]
        self.empty_batches = checkpoint["empty_batches"]
        self.non_finite_steps = checkpoint["non_finite_steps"]

    def _state(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "rng": get_rng_state(),
            "step": self.step,
            "empty_batches": self.empty_batches,
            "non_finite_steps": self.non_finite_steps,
        }

    def _remaining_steps(self) -> Iterator[list[Batch]]:
        accumulate = self.settings.accumulate
        first_epoch, done = divmod(self.step, steps_in_epoch(self.data, accumulate))
        for epoch in itertools.count(first_epoch):
            batches = self.data.epoch(epoch, done * accumulate if epoch == first_epoch else 0)
            while window := list(itertools.islice(batches, accumulate)):
                yield window

    def _take_step(self, batches: Sequence[Batch]) -> Metrics:
        start = time.perf_counter()
        lr = learning_rate(self.settings, self.step)
        useful = [batch for batch in batches if batch.target_count]
        self.empty_batches += len(batches) - len(useful)
        # Every target weighs the same, whichever batch it is in.
        tokens, loss = sum(batch.target_count for batch in useful), 0.0
        self.optimizer.zero_grad()
        for batch in useful:
            share = summed_loss(self.model, batch) / tokens
            share.backward()
            loss += share.item()

        norm = nn.utils.clip_grad_norm_(self.parameters, self.settings.max_grad_norm).item()
        if math.isfinite(loss + norm):
            self._non_finite_streak = 0
            for group in self.optimizer.param_groups:
                group["lr"] = lr
            self.optimizer.step()
        else:
            self._non_finite_streak += 1
            self.non_finite_steps += 1
        loss, seconds = loss if useful else math.nan, time.perf_counter() - start
        return {"step": self.step, "loss": loss, "lr": lr, "tokens": tokens, "seconds": seconds}
