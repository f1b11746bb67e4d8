"""The loss and the gradients of a real run's first step."""

import tempfile
from unittest import mock

import zgrad
from zgrad.training.engine.loop import Trainer


class _Done(Exception):
    pass


def first_step(model, rows, held_out, change=lambda model: None, **options):
    """On all of `rows`, after `change` has seen the model. Returns the model too."""
    found, find = [], Trainer._find_gradients

    def stop_after(trainer, *args):
        with zgrad.no_grad():
            change(trainer.model)
        found.extend([find(trainer, *args), trainer.model])
        raise _Done

    data = [*rows, held_out | {"split": "validation"}]
    options = {"batch_size": len(rows), "steps": 1} | options
    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch.object(Trainer, "_find_gradients", stop_after),
    ):
        try:
            zgrad.training.finetune(model, data, f"{out}/run", **options)
        except _Done:
            loss, trained = found
    gradients = {k: p.grad.numpy() for k, p in trained.named_parameters() if p.grad is not None}
    return loss, gradients, trained


def assert_same_gradients(ours, theirs, tolerance=1e-4):
    """To within a share of the largest element of any, since some are zero but for rounding."""
    assert ours.keys() == theirs.keys()
    largest = max(abs(gradient).max() for gradient in theirs.values())
    assert largest > 0
    worst = max(abs(ours[name] - gradient).max() for name, gradient in theirs.items()) / largest
    assert worst < tolerance
    return worst


def shift_adapters(model):
    """So that the model differs from its base, and every adapter's gradient from zero."""
    generator = zgrad.Generator().manual_seed(3)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.copy_(0.01 * zgrad.randn(parameter.shape, generator=generator))
