"""The flags of `train` and `finetune` that trade memory or precision."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from run_checks import assert_same_run

from helpers import TINY, metrics
from tiny_models import write_model, write_rows
from zgrad.backends import simd
from zgrad.training.engine import memory

pytestmark = pytest.mark.heavy

TRAIN = "train --data fox.txt --layers 6 --width 64 --max-length 100 --batch-size 7"
CHATS = "finetune --model llama --data chats.jsonl"
CLASSES = "finetune --model bert --data classes.jsonl"


@pytest.fixture(autouse=True)
def _model_and_data(command, monkeypatch):
    monkeypatch.setattr("zgrad.training.from_scratch.SAMPLE_TOKENS", 2)
    write_model("llama", "llama", attention_dropout=0.1)
    write_model("bert", "bert")
    write_rows("classes.jsonl", ({"text": "ab"[n % 2] * n, "label": n % 2} for n in range(1, 13)))
    write_rows("chats.jsonl", ({"prompt": "?" * n, "completion": "ok"} for n in range(1, 15)))


def resumed_from_half_way(command, line):
    """Makes the run "run", and checks that a bare --resume repeats its second half."""
    command(f"{line} --steps 6 --save-every 3 --out run")
    shutil.copytree("run", "resumed")
    os.remove("resumed/checkpoints/step-000006.safetensors")
    command(f"{line.split()[0]} --resume --out resumed --checkpoint-activations")
    assert_same_run("resumed", "run")


def loss_of(command, name, data="chats.jsonl"):
    return json.loads(command(f"eval {name} --data {data} --json").out)["loss"]


def assert_remembered_and_near_fp32(command, line, precision):
    resumed_from_half_way(command, f"{line} --precision {precision}")
    command(f"{line} --steps 6 --out fp32")
    rounded, exact = ([row["loss"] for row in metrics(name)] for name in ("run", "fp32"))
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("line", [f"train --data fox.txt {TINY}", CHATS, CLASSES])
def test_bf16_is_remembered_and_stays_near_fp32(command, line):
    assert_remembered_and_near_fp32(command, line, "bf16")


@pytest.mark.parametrize("how", ["bf16", "int8 --nnpa sim-z17", "int4 --precision bf16"])
def test_a_compressed_base_is_remembered_and_exported(command, how):
    resumed_from_half_way(command, f"{CHATS} --lr 0.01 --lora-targets v_proj --base-dtype {how}")
    command("generate run --max-tokens 2")
    for kind in ("peft", "hf", "gguf"):
        command(f"export run --format {kind} --to {kind}")
    compressed, adapted, merged = (loss_of(command, name) for name in ("run", "peft", "hf"))
    assert [merged, adapted] == pytest.approx([compressed] * 2, rel=1e-5)


def test_a_classifier_on_a_compressed_base_predicts(command):
    command(f"{CLASSES} --lora-rank 2 --base-dtype int8 --steps 2 --offload-activations --out run")
    assert len(command("predict run --data classes.jsonl").out.splitlines()) == 1 + 12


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
    assert flags in command(f"{line} --resume --out run", status=2).err


@pytest.fixture
def _wide_models():
    """Wide enough for int8, and with matrices of several pieces."""
    write_model("wide", "llama", hidden_size=64, intermediate_size=72, vocab_size=2100)
    write_model("gpt2", "gpt2", n_embd=64, n_inner=2100, n_layer=1)
    write_model("wide-bert", "bert", hidden_size=64, intermediate_size=72)


@pytest.mark.usefixtures("_wide_models")
@pytest.mark.parametrize(
    "line",
    [
        "train --data fox.txt --layers 1 --width 64 --max-length 32 --batch-size 3",
        "finetune --model wide --data chats.jsonl",
        "finetune --model wide --data chats.jsonl --nnpa sim-z17",
        "finetune --model wide --data chats.jsonl --base-dtype int4",
        "finetune --model wide-bert --data classes.jsonl",
    ],
)
def test_int8_is_remembered_and_stays_near_fp32(command, line):
    assert_remembered_and_near_fp32(command, line, "int8")


@pytest.mark.usefixtures("_wide_models")
@pytest.mark.parametrize("model", ["wide", "gpt2"])
def test_an_int8_adapter_is_validated_and_exported_on_the_exact_base(command, model):
    os.mkdir("data")
    for part, lengths in (("train", range(1, 9)), ("valid", range(9, 12))):
        write_rows(f"data/{part}.jsonl", ({"prompt": "?" * n, "completion": "ok"} for n in lengths))
    command(f"finetune --model {model} --data data --precision int8 --steps 3 --lr 0.01 --out run")
    for kind in ("peft", "hf"):
        assert "compress" not in "".join(command(f"export run --format {kind} --to {kind}"))
    losses = [loss_of(command, name, "data/valid.jsonl") for name in ("run", "peft", "hf")]
    assert losses == pytest.approx([metrics("run")[-1]["val_loss"]] * 3, rel=1e-5)


def test_int8_says_where_it_will_not_be_faster(command):
    simd.set_isa("scalar")
    line = f"train --data fox.txt {TINY} --steps 1"
    assert "int8 will not be faster" in command(f"{line} --precision int8").err
    assert "be faster" not in command(f"{line} --precision int8 --nnpa sim-z17").err
    assert "faster" not in command(line).err
