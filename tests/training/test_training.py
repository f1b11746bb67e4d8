"""The training loop and its batches."""

import math

import numpy as np
import pytest

import zgrad
from helpers import assert_close
from zgrad import nn
from zgrad.formats.run_folder import RunFolder
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.loading import random_decoder
from zgrad.training.batches import ShuffledWindows, consecutive_windows
from zgrad.training.engine.loop import Diverged, MemoryOptions, Trainer
from zgrad.training.engine.optimizers import learning_rate
from zgrad.training.examples import Example
from zgrad.training.settings import TrainingSettings
from zgrad.training.tasks.generate import NextToken


class Listed(list):
    def epoch(self, number, first_batch):
        return iter(self[first_batch:])


class Unigram(nn.Embedding):
    """The least that the loop can train: the same logits at every position."""

    def _hidden_states(self, inputs, lengths):
        return self(inputs)

    def _loss(self, logits, targets, divisor):
        return nn.functional.cross_entropy(logits[0], targets[0], reduction="sum") / divisor


def batch(*targets):
    return [Example([0] * len(targets), targets)]


def unigram_trainer(path, batches, **settings):
    zgrad.manual_seed(0)
    model = Unigram(1, 3)
    return Trainer(
        model,
        NextToken(),
        Listed(batches),
        lambda: [batch(0)],
        TrainingSettings(**settings),
        RunFolder(path),
        MemoryOptions(),
    )


def test_a_batch_with_every_label_ignored_is_skipped_and_counted(tmp_path):
    trainer = unigram_trainer(tmp_path, [batch(-100), batch(1)], steps=2)
    before, steps = trainer.model.weight.tolist(), trainer.run()
    assert next(steps)["tokens"] == 0
    assert trainer.model.weight.tolist() == before
    assert math.isfinite(next(steps)["loss"])
    assert (trainer.empty_batches, trainer.non_finite_steps) == (1, 0)
    assert trainer.folder.metrics()[0]["loss"] is None


def test_accumulation_weighs_every_token_alike(tmp_path):
    apart = unigram_trainer(tmp_path, [batch(0), batch(1, 2, 2)], steps=1, accumulate=3)
    together = unigram_trainer(tmp_path, [batch(0, 1, 2, 2)], steps=1)
    assert next(apart.run())["loss"] == pytest.approx(next(together.run())["loss"])
    assert_close(apart.model.weight.grad, together.model.weight.grad)


def test_token_losses_of_4_and_of_three_2s_make_2_5(tmp_path):
    trainer = unigram_trainer(tmp_path, [batch(0), batch(1, 1, 1), batch(2)], steps=2, accumulate=2)
    rest = math.log(1 - math.exp(-4) - math.exp(-2))
    trainer.model.weight.data.copy_(zgrad.tensor([-4, -2, rest]))
    first, partial = trainer.run()
    assert first["loss"] == pytest.approx(2.5)
    assert partial["tokens"] == 1
    assert trainer.optimizers["optimizer"].state[trainer.model.weight]["step"] == 2


def test_divergence_stops_the_run_and_keeps_the_good_checkpoint(tmp_path):
    trainer = unigram_trainer(tmp_path, [batch(1)], steps=50, save_every=1)
    steps = trainer.run()
    next(steps)
    trainer.model.weight.data.fill_(math.nan)
    with pytest.raises(Diverged, match="step 11"):
        list(steps)
    assert [path.name for path in trainer.folder.checkpoints()] == ["step-000001.safetensors"]


@pytest.mark.parametrize(("bad_step", "saved"), [(2, [3, 4]), (4, [2, 4])])
def test_one_non_finite_step_is_skipped_and_loses_no_checkpoint(tmp_path, bad_step, saved):
    trainer = unigram_trainer(tmp_path, [batch(1)], steps=4, save_every=2)
    weight = trainer.model.weight
    weight.register_hook(lambda grad: grad * (math.inf if trainer.step == bad_step else 1))
    weights = [weight.tolist() for _ in trainer.run()]
    assert weights[bad_step - 2] == weights[bad_step - 1]
    assert (trainer.non_finite_steps, len(set(map(str, weights)))) == (1, 3)
    assert [zgrad.load(path)["step"] for path in trainer.folder.checkpoints()] == saved


def test_weights_that_a_finite_step_ruins_are_not_saved(tmp_path):
    trainer = unigram_trainer(tmp_path, [batch(1)], steps=9, save_every=1, lr=1e39)
    with pytest.raises(Diverged, match="weights are not finite after step 1"):
        list(trainer.run())
    assert not trainer.folder.checkpoints()


def test_the_rate_warms_up_and_decays():
    settings = TrainingSettings(steps=200, lr=1)
    rates = [learning_rate(settings, step) for step in (1, 10, 105, 200)]
    assert rates == pytest.approx([0.1, 1, 0.55, 0.1])


@pytest.mark.parametrize("size", [2, 8, 9, 17, 100])
def test_windows_pair_each_token_with_its_successor(size):
    tokens = np.arange(size)
    targets = [t for b in consecutive_windows(tokens, 8, 3) for row in b for t in row.targets]
    assert [target for target in targets if target >= 0] == list(range(1, size))

    windows = ShuffledWindows(tokens, 8, 3, seed=0)
    for epoch in range(5):
        batches = list(windows.epoch(epoch, 0))
        assert len(batches) == len(windows)
        assert all(np.array_equal(x.tokens + 1, x.targets) for b in batches for x in b)


def test_the_decoder_does_not_see_the_future():
    model = random_decoder(DecoderConfig(9, 8, 8, 2, 2, 1, 8))
    a, b = (model(zgrad.tensor([[1, 2, 3, last]])).logits for last in (4, 5))
    assert zgrad.equal(a[0, :3], b[0, :3])
    assert not zgrad.allclose(a[0, 3], b[0, 3])
