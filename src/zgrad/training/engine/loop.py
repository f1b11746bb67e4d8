"""The training loop."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from zgrad import nn, optim
from zgrad.autograd.graph import save_on_disk
from zgrad.backends.dtypes import bfloat16, int8
from zgrad.core.autocast import autocast
from zgrad.core.generator import get_rng_state, set_rng_state
from zgrad.core.tensor import Tensor
from zgrad.distributed.gradient_buckets import GradientReducer
from zgrad.distributed.optim import ZeroRedundancyOptimizer
from zgrad.formats.run_folder import Metrics, RunFolder, must_belong
from zgrad.models.pretrained import Pretrained
from zgrad.models.runs import restore_parameters, trained_parameters
from zgrad.training import ranks
from zgrad.training.batches import Batch, Batches, in_parts
from zgrad.training.settings import TrainingSettings
from zgrad.training.tasks.task import Objective

MAX_NON_FINITE_STEPS = 10  # in a row
_AUTOCASTS = {"bf16": bfloat16, "int8": int8}  # by precision


class MemoryOptions(NamedTuple):
    """Ways to use less memory. They change no result, so a run does not store them."""

    checkpoint_activations: bool = False
    offload_activations: Path | None = None  # a folder
    shard_optimizer: bool = False


class Diverged(Exception):
    """The loss, its gradient or the weights have stopped being finite."""


def steps_in_epoch(data: Batches, accumulate: int) -> int:
    return -(-len(data) // accumulate)


def learning_rate(settings: TrainingSettings, step: int) -> float:
    """A linear warm-up, then half a cosine wave. Steps count from 1."""
    warm_up = math.ceil(settings.warm_up_share * settings.steps)
    if step <= warm_up:
        return settings.lr * step / warm_up
    height = (1 + math.cos(math.pi * (step - warm_up) / (settings.steps - warm_up))) / 2
    return settings.lr * (settings.final_lr_share + (1 - settings.final_lr_share) * height)


class _ReadOnce(dict[int, Any]):
    """Frees each entry as it is copied, so that resuming takes no more memory than training."""

    def __getitem__(self, key: int) -> Any:
        return self.pop(key)


def _adamw(parameters: Sequence[Tensor], weight_decay: float, sharded: bool) -> optim.Optimizer:
    groups: list[dict[str, Any]] = [
        {"params": [p for p in parameters if p.ndim > 1]},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    options: dict[str, Any] = {"betas": (0.9, 0.95), "weight_decay": weight_decay}
    if sharded and ranks.size() > 1:
        return ZeroRedundancyOptimizer(groups, optim.AdamW, **options)
    return optim.AdamW(groups, **options)


class Trainer:
    """Trains a model with AdamW, writing metrics and checkpoints to a run folder.

    Every rank makes the same calls, and only the leader writes.
    """

    def __init__(
        self,
        model: Pretrained,
        objective: Objective,
        data: Batches,
        validation: Callable[[], Iterable[Batch]],
        settings: TrainingSettings,
        folder: RunFolder,
        memory: MemoryOptions,
    ) -> None:
        self.model, self.objective, self.data, self.validation = model, objective, data, validation
        self.settings, self.folder, self.memory = settings, folder, memory
        if memory.checkpoint_activations:
            model.gradient_checkpointing_enable()
        self.parameters = list(trained_parameters(model).values())
        ranks.broadcast(self.parameters)
        self._reducer = GradientReducer(self.parameters) if ranks.size() > 1 else None
        self.optimizer = _adamw(self.parameters, settings.weight_decay, memory.shard_optimizer)
        self.step = 0
        self.empty_batches = 0  # skipped for having no target
        self.non_finite_steps = 0  # skipped for a NaN or an infinity
        self._non_finite_streak = 0
        self._save_is_overdue = False

    def run(self) -> Iterator[Metrics]:
        """Take the remaining steps, yielding after each. Between two, `save` is safe to call."""
        settings = self.settings
        self.model.train()
        for batches in itertools.islice(self._remaining_steps(), settings.steps - self.step):
            self.step += 1
            metrics = self._take_step(batches)
            is_last = self.step == settings.steps
            if is_last or self.step % settings.eval_every == 0:
                metrics |= self.validate()
            if ranks.leads():
                self.folder.log(metrics)
            hopeless = self._non_finite_streak >= min(MAX_NON_FINITE_STEPS, settings.steps)
            if hopeless or not math.isfinite(metrics.get("val_loss", 0)):
                raise Diverged(f"the loss or its gradient is not finite at step {self.step}")
            if is_last or self.step % settings.save_every == 0 or self._save_is_overdue:
                self.save()
            yield metrics

    def validate(self) -> Metrics:
        if not any(True for _ in self.validation()):
            return {}
        scores = self.objective.evaluate(self.model, ranks.own_rows(self.validation()))
        return {f"val_{name}": scores[name] for name in ("loss", *self.objective.tracked)}

    def save(self) -> None:
        """Write a checkpoint or, while it might push out a healthier one, put that off."""
        self._save_is_overdue = self._non_finite_streak > 0 and self.step < self.settings.steps
        if self._save_is_overdue:
            return
        if not math.isfinite(nn.utils.get_total_norm(self.parameters)):
            raise Diverged(f"the weights are not finite after step {self.step}")
        if isinstance(self.optimizer, ZeroRedundancyOptimizer):
            self.optimizer.consolidate_state_dict(to=ranks.LEADER)
        if ranks.leads():
            self.folder.save_checkpoint(self.step, self._state())

    def resume(self) -> None:
        """Continue from the newest checkpoint or, if there is none yet, from the start."""
        if newest := self.folder.newest_checkpoint():
            with must_belong(newest[0]):
                self._restore(newest[1])
        ranks.check_alike("newest checkpoint", self.step)
        if ranks.leads():
            self.folder.forget_metrics_after(self.step)

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        restore_parameters(self.model, checkpoint)
        stored = checkpoint["optimizer"]
        stored["state"] = _ReadOnce(stored["state"])
        self.optimizer.load_state_dict(stored)
        set_rng_state(checkpoint["rng"])
        self.step = checkpoint["step"]
        self.empty_batches = checkpoint["empty_batches"]
        self.non_finite_steps = checkpoint["non_finite_steps"]

    def _state(self) -> dict[str, Any]:
        return {
            "model": {name: p.detach() for name, p in trained_parameters(self.model).items()},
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
        weights = [self.objective.weight(batch) for batch in batches]
        useful = list(itertools.compress(batches, weights))
        self.empty_batches += len(batches) - len(useful)
        tokens = sum(map(self.objective.tokens, useful))
        loss = self._find_gradients(useful, sum(weights))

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

    def _find_gradients(self, batches: Sequence[Batch], weight: float) -> float:
        """Returns the loss, in which a target weighs the same in any batch and on any rank."""
        ranks.seed_step(self.settings.seed, self.step)
        self.optimizer.zero_grad()
        own, loss = list(in_parts(ranks.own_rows(batches), self.objective.size)), 0.0
        for batch in own:
            share = self._forward(batch, weight)
            if self._reducer and batch is own[-1]:
                self._reducer.arm()
            share.backward()
            loss += share.item()
        if self._reducer:
            self._reducer.finish()
        return float(ranks.total(loss))

    def _forward(self, batch: Batch, weight: float) -> Tensor:
        scratch, dtype = self.memory.offload_activations, _AUTOCASTS.get(self.settings.precision)
        with (
            autocast("cpu", dtype, enabled=dtype is not None),
            save_on_disk(scratch) if scratch else nullcontext(),
        ):
            return self.objective.loss(self.model, batch, weight)
