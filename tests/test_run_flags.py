"""The flags of `train` and `finetune` that trade memory or precision."""

import os
import re
from pathlib import Path

import pytest
from run_checks import assert_same_run

import zgrad
from tiny_models import write_model, write_rows
from zgrad.backends import simd
from zgrad.training import memory

pytestmark = pytest.mark.heavy

TRAIN = "train --data fox.txt --layers 6 --width 64 --max-length 100 --batch-size 7"
CHATS = "finetune --model llama --data chats.jsonl"


@pytest.fixture(autouse=True)
def _model_and_data(command, monkeypatch):
    monkeypatch.setattr(zgrad.cli.train, "DEFAULT_TOKENS", 2)
    write_model("llama", "llama", attention_dropout=0.1)
    write_rows("chats.jsonl", ({"prompt": "?" * n, "completion": "ok"} for n in range(1, 15)))


def test_checkpointing_and_offload_save_memory_and_change_no_bit(command):
    def peak(flags):
        simd.empty_cache()
        before = simd.memory_use().live
        command(f"{TRAIN} --steps 2 {flags}")
        return simd.memory_use().peak - before

    plain = peak("--out plain")
    for number, flags in enumerate(
        ["--checkpoint-activations", "--offload-activations", "--offload-activations new/scratch"]
    ):
        assert peak(f"{flags} --out run{number}") < 0.7 * plain
        assert_same_run(f"run{number}", "plain")
    assert os.listdir("new/scratch") == []


@pytest.mark.parametrize("line", [TRAIN, f"{CHATS} --full"])
def test_a_run_that_cannot_fit_stops_and_names_flags_that_work(command, monkeypatch, line):
    def limit_to(count):
        monkeypatch.setattr(memory, "memory_limit", lambda: memory.Limit(count, "its cgroup"))

    peaks, estimate = [], memory.estimate
    monkeypatch.setattr(memory, "_resident_now", lambda: 0)
    monkeypatch.setattr(memory, "estimate", lambda *x: peaks.append(estimate(*x)) or peaks[-1])
    command(f"{line} --steps 1 --out free")
    limit_to(peaks[0].peak - 1)
    (message,) = command(f"{line} --steps 1 --out run", status=2).err.splitlines()
    assert not Path("run").exists()
    flags = re.fullmatch(r"zgrad: this run needs .* its cgroup .* with (--.*)", message)[1]
    command(f"{line} --steps 1 --out run {flags}")
    assert "would fit" in command(f"{line} --resume --out run", status=2).err
