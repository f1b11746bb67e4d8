"""For the tests that stop a run and resume it."""

from pathlib import Path

from helpers import metrics


def assert_same_run(folder, expected):
    """Each step is logged once, with the same loss, and the last checkpoints are the same bytes."""
    keys = "step", "loss", "lr", "tokens", "val_loss"
    assert metrics(folder, *keys) == metrics(expected, *keys)
    last = f"checkpoints/step-{metrics(expected)[-1]['step']:06}.safetensors"
    assert Path(folder, last).read_bytes() == Path(expected, last).read_bytes()
