"""A step leaves nothing behind. `benchmarks/memory.py flat` shows the same over 10,000 steps."""

import gc
import os
from contextlib import nullcontext

import pytest

import zgrad
from zgrad.autograd.graph import save_on_disk
from zgrad.backends import nnpa, simd
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.loading import random_decoder


@pytest.mark.heavy
@pytest.mark.parametrize("mode", ["off", "sim-z16", "sim-z17"])
@pytest.mark.parametrize("saving", [False, True], ids=["plain", "checkpointed on disk"])
def test_bytes_objects_and_files_stay_the_same(mode, saving):
    zgrad.set_num_threads(1)
    model = random_decoder(DecoderConfig(64, 32, 64, 2, 2, 2, 32, attention_dropout=0.1))
    optimizer = zgrad.optim.AdamW(model.parameters())
    if saving:
        model.gradient_checkpointing_enable()

    def held_after(rounds):
        for length in (9, 16, 24) * rounds:
            ids = zgrad.randint(64, (4, length))
            optimizer.zero_grad()
            with save_on_disk() if saving else nullcontext():
                model(ids, labels=ids).loss.backward()
            zgrad.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        return simd.memory_use().live, len(os.listdir("/dev/fd")), len(gc.get_objects())

    gc.collect()
    gc.disable()  # so that a reference cycle counts as a leak
    try:
        with nnpa.offload(mode, backward=mode != "off"):
            (*early, early_objects), (*late, late_objects) = held_after(2), held_after(5)
    finally:
        gc.enable()
    assert late == early
    assert late_objects - early_objects < 15  # the steps between the two
