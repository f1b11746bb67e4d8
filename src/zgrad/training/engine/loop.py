"""The training loop."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, cast

from zgrad import nn
from zgrad.autograd import backward, overlap_backward
from zgrad.autograd.graph import save_on_disk
from zgrad.backends.context import context
from zgrad.backends.dtypes import bfloat16, int8
from zgrad.backends.nnpa import release_host_memory
from zgrad.core.autocast import autocast
from zgrad.core.generator import get_rng_state, set_rng_state
from zgrad.distributed.gradient_buckets import GradientReducer
from zgrad.distributed.optim import ZeroRedundancyOptimizer
from zgrad.formats.run_folder import Metrics, RunFolder, must_belong
from zgrad.models.pretrained import Pretrained
from zgrad.models.runs import restore_best, restore_parameters, trained_parameters
from zgrad.training import ranks
from zgrad.training.batches import Batch, Batches
from zgrad.training.engine.averaging import Average
from zgrad.training.engine.optimizers import Trainable, learning_rate, optimizers_of
from zgrad.training.report.page import plain_scores
from zgrad.training.settings import TrainingSettings
from zgrad.training.tasks.task import Objective, Scores

MAX_NON_FINITE_STEPS = 10  # in a row
_AUTOCASTS = {"bf16": bfloat16, "int8": int8}  # by precision


class MemoryOptions(NamedTuple):
    """Ways to use less memory. They change no result, so a run does not store them."""

    checkpoint_activations: bool = False
    offload_activations: Path | None = None  # a folder
    shard_optimizer: bool = False

    @property
    def overlaps(self) -> bool:
        """Whether two micro-batches' activations may be alive at once, to keep an NNPA busy."""
        return not (self.checkpoint_activations or self.offload_activations)


class Diverged(Exception):
    """The loss, its gradient or the weights have stopped being finite."""


def steps_in_epoch(data: Batches, accumulate: int) -> int:
    return -(-len(data) // accumulate)


class Best(NamedTuple):
    """The validation with the lowest loss so far."""

    step: int
    loss: float
    misses: int = 0  # validations since


class _ReadOnce(dict[int, Any]):
    """Frees each entry as it is copied, so that resuming takes no more memory than training."""

    def __getitem__(self, key: int) -> Any:
        return self.pop(key)


class Trainer:
    """Trains a model, writing metrics and checkpoints to a run folder.

    Every rank makes the same calls, and only the leader writes.
    """

    def __init__(
        self,
        model: Trainable,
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
            cast(Pretrained, model).gradient_checkpointing_enable()  # a table refuses the option
        self.parameters = list(trained_parameters(model).values())
        self._frozen = [p for p in model.parameters() if not p.requires_grad]
        ranks.broadcast(self.parameters)
        self._reducer = GradientReducer(self.parameters) if ranks.size() > 1 else None
        sharded = memory.shard_optimizer and ranks.size() > 1
        self.optimizers = optimizers_of(model, self.parameters, settings, sharded)
        self._average = Average(self.parameters, settings.averaging)
        self.step = 0
        self.start: Metrics = {}  # the validation scores before the first step, if they were taken
        self.best: Best | None = None  # if the settings have a use for it
        self._best_saved = 0  # the step that the newest checkpoint names as best
        self._scores: Scores | None = None  # of the weights as they are now
        self.empty_batches = 0  # skipped for having no target
        self.non_finite_steps = 0  # skipped for a NaN or an infinity
        self._non_finite_streak = 0
        self._save_is_overdue = False
        if settings.precision == "int8" and any(p.is_compressed for p in model.parameters()):
            self._round_base()

    def _round_base(self) -> None:
        """A frozen base is rounded to suit the first batch that it meets.

        So every rank shows it the same one, before any checkpoint is restored.
        """
        for batch in itertools.islice(filter(self.objective.weight, self.data.epoch(0, 0)), 1):
            with autocast("cpu", int8):
                self.objective.evaluate(self.model, [batch])

    @property
    def stopped_early(self) -> bool:
        patience, misses = self.settings.patience or math.inf, self.best.misses if self.best else 0
        return misses >= patience and self.step < self.settings.steps

    @property
    def is_finished(self) -> bool:
        return self.step >= self.settings.steps or self.stopped_early

    def run(self) -> Iterator[Metrics]:
        """Take the remaining steps, yielding after each. Between two, `save` is safe to call."""
        settings, steps = self.settings, self.remaining_steps()
        self.model.train()
        while not self.is_finished:
            metrics = self.take_step(next(steps))
            if self.step == settings.steps or self.step % settings.eval_every == 0:
                scores, names = self.validate(), ("loss", *self.objective.tracked)
                metrics |= {f"val_{name}": scores[name] for name in names if scores}
            if ranks.leads():
                self.folder.log(metrics)
            hopeless = self._non_finite_streak >= min(MAX_NON_FINITE_STEPS, settings.steps)
            if hopeless or not math.isfinite(metrics.get("val_loss", 0)):
                raise Diverged(f"the loss or its gradient is not finite at step {self.step}")
            if "val_loss" in metrics and (settings.checkpoint == "best" or settings.patience):
                self._compare(float(metrics["val_loss"]))
            if self._must_save or self.step % settings.save_every == 0 or self._save_is_overdue:
                self.save()
            yield metrics

    def validate(self) -> Scores:
        """Of the weights as they are now. There are none if no data is held out."""
        if self._scores is None:
            has_rows, own = any(True for _ in self.validation()), ranks.own_rows(self.validation())
            with self._average.in_place():
                self._scores = self.objective.evaluate(self.model, own) if has_rows else {}
        if not self.step:
            self.start = plain_scores(self._scores)
        return self._scores

    def conclude(self) -> tuple[int, Scores]:
        """Gives the model the weights that the run ends on, and returns their step and scores."""
        self._average.adopt()
        step = self._best_kept or self.step
        if step != self.step:
            if not ranks.highest(
                int(ranks.leads() and restore_best(self.model, self.folder, step))
            ):
                return self.step, self.validate()
            ranks.broadcast(self.parameters)
            self._scores = None
        return step, self.validate()

    def _compare(self, loss: float) -> None:
        if self.best and loss >= self.best.loss:
            # A score that cannot move, as over a single row of `embed`, must not undo the training.
            step = self.step if loss == self.best.loss else self.best.step
            self.best = self.best._replace(step=step, misses=self.best.misses + 1)
        else:
            self.best = Best(self.step, loss)

    @property
    def _best_kept(self) -> int:
        """Its step, or 0."""
        return self.best.step if self.best and self.settings.checkpoint == "best" else 0

    @property
    def _must_save(self) -> bool:
        return self.is_finished or 0 < self.step == self._best_kept

    def save(self) -> None:
        """Write a checkpoint or, while it might push out a healthier one, put that off."""
        self._save_is_overdue = self._non_finite_streak > 0 and not self._must_save
        if self._save_is_overdue:
            return
        if not math.isfinite(nn.utils.get_total_norm(self.parameters)):
            raise Diverged(f"the weights are not finite after step {self.step}")
        for optimizer in self.optimizers.values():
            if isinstance(optimizer, ZeroRedundancyOptimizer):
                optimizer.consolidate_state_dict(to=ranks.LEADER)
        if ranks.leads():
            # Should this checkpoint be damaged, the one before it needs its own best.
            spared = self._best_kept, self._best_saved
            with self._average.in_place():
                self.folder.save_checkpoint(self.step, self._state(), spared)
        self._best_saved = self._best_kept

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
        self._average.restore(checkpoint)
        for name, optimizer in self.optimizers.items():
            stored = checkpoint[name]
            stored["state"] = _ReadOnce(stored["state"])
            optimizer.load_state_dict(stored)
        self.objective.restore(checkpoint.get("task", {}))
        self.start = checkpoint.get("start", {})
        self.best = Best(**checkpoint["best"]) if checkpoint.get("best") else None
        self._best_saved = self._best_kept
        set_rng_state(checkpoint["rng"])
        self.step = checkpoint["step"]
        self.empty_batches = checkpoint["empty_batches"]
        self.non_finite_steps = checkpoint["non_finite_steps"]

    def _state(self) -> dict[str, Any]:
        return {
            "model": {name: p.detach() for name, p in trained_parameters(self.model).items()},
            **{name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            **self._average.state(),
            "rng": get_rng_state(),
            "step": self.step,
            "empty_batches": self.empty_batches,
            "non_finite_steps": self.non_finite_steps,
            "start": self.start,
            "best": self.best and self.best._asdict(),
            "stopped_early": self.stopped_early,
            "task": self.objective.state(),
        }

    def remaining_steps(self) -> Iterator[list[Batch]]:
        """The batches of each, without end."""
        accumulate = self.settings.accumulate
        first_epoch, done = divmod(self.step, steps_in_epoch(self.data, accumulate))
        for epoch in itertools.count(first_epoch):
            batches = self.data.epoch(epoch, done * accumulate if epoch == first_epoch else 0)
            while window := list(itertools.islice(batches, accumulate)):
                yield window

    def take_step(self, batches: Sequence[Batch]) -> Metrics:
        start = time.perf_counter()
        self.step, self._scores = self.step + 1, None
        lr = learning_rate(self.settings, self.step)
        weights = [self.objective.weight(batch) for batch in batches]
        useful = list(itertools.compress(batches, weights))
        self.empty_batches += len(batches) - len(useful)
        tokens = sum(map(self.objective.tokens, useful))
        loss = self._find_gradients(useful, sum(weights))

        norm = nn.utils.clip_grad_norm_(self.parameters, self.settings.max_grad_norm).item()
        if math.isfinite(loss + norm):
            self._non_finite_streak = 0
            for optimizer in self.optimizers.values():
                for group in optimizer.param_groups:
                    group["lr"] = lr
                optimizer.step()
            self._average.update(self.step)
        else:
            self._non_finite_streak += 1
            self.non_finite_steps += 1
        loss, seconds = loss if useful else math.nan, time.perf_counter() - start
        return {"step": self.step, "loss": loss, "lr": lr, "tokens": tokens, "seconds": seconds}

    def _find_gradients(self, batches: Sequence[Batch], weight: float) -> float:
        """Returns the loss, in which a target weighs the same in any batch and on any rank."""
        ranks.seed_step(self.settings.seed, self.step)
        for optimizer in self.optimizers.values():
            optimizer.zero_grad()
        with self._forward_modes():
            parts, shares = self.objective.losses(self.model, batches, weight), []
        with overlap_backward() if self.memory.overlaps else nullcontext(backward) as go_back:
            for part in parts:
                with self._forward_modes():
                    share = part()
                shares.append(share.detach())
                if part is not parts[-1]:
                    go_back(share)
        if parts:
            if self._reducer:
                self._reducer.arm()
            share.backward()
        if self._reducer:
            self._reducer.finish()
        self._release_frozen_weights()
        return float(ranks.total(sum((share.item() for share in shares), 0.0)))

    def _release_frozen_weights(self) -> None:
        """Once, after a step has shown which of them the NNPA can keep."""
        if self._frozen and context.accelerator is not None and context.accelerator.backward:
            release_host_memory(self._frozen)
        self._frozen.clear()

    @contextmanager
    def _forward_modes(self) -> Iterator[None]:
        scratch, dtype = self.memory.offload_activations, _AUTOCASTS.get(self.settings.precision)
        with (
            autocast("cpu", dtype, enabled=dtype is not None),
            save_on_disk(scratch) if scratch else nullcontext(),
        ):
            yield
