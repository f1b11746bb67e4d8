"""The estimate of a run's memory, its limit, and the advice when it is over."""

import gc
import re
from contextlib import nullcontext
from dataclasses import replace

import pytest
from task_data import SAMPLES

import zgrad
from tiny_models import ENCODERS, write_model, write_rows
from zgrad.autograd.graph import save_on_disk
from zgrad.backends import simd
from zgrad.models import add_lora, hub, loading
from zgrad.models.adapters.compression import STREAMED
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.loading import build_decoder
from zgrad.training.engine import memory
from zgrad.training.engine.memory import Limit, MemoryPlan, WouldNotFit, check_memory, estimate

WIDER = {
    "llama": {"hidden_size": 128, "intermediate_size": 352, "num_hidden_layers": 4},
    "gpt2": {"n_embd": 128, "n_layer": 4},
    "bert": {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 4},
}
PLANS = {
    "full": {},
    "lora": {"lora_rank": 4},
    "checkpointed": {"lora_rank": 4, "checkpoint_activations": True},
    "int4": {"lora_rank": 4, "base_dtype": "int4", "checkpoint_activations": True},
    "bf16": {"precision": "bf16"},
    "int8": {"precision": "int8"},
    "int8 lora": {"precision": "int8", "lora_rank": 4},
    "int8 checkpointed": {"precision": "int8", "lora_rank": 4, "checkpoint_activations": True},
    "offloaded": {"offload_activations": True},
    "both": {"lora_rank": 4, "checkpoint_activations": True, "offload_activations": True},
}


@pytest.mark.heavy
@pytest.mark.parametrize("family", WIDER)
@pytest.mark.parametrize("name", PLANS)
def test_it_is_a_little_under_the_allocators_peak(tmp_path, family, name):
    labels = 2 if family in ENCODERS else None
    source = hub.locate(write_model(tmp_path, family, **WIDER[family]))
    plan = MemoryPlan(16, 32, **PLANS[name])
    expected = estimate(loading.build(source, labels), plan).peak

    zgrad.set_num_threads(1)
    gc.collect()
    simd.empty_cache()
    before = simd.memory_use().live
    is_int8 = plan.precision == "int8"
    held_as = STREAMED if is_int8 and plan.lora_rank else plan.base_dtype
    model = loading.load_from(source, labels, base_dtype=held_as).train()
    if plan.lora_rank:
        add_lora(model, plan.lora_rank)
    if plan.checkpoint_activations:
        model.gradient_checkpointing_enable()
    optimizer = zgrad.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    ids = zgrad.randint(4, 260, (plan.rows, plan.length))
    for _ in range(2):
        optimizer.zero_grad()
        with (
            save_on_disk(tmp_path) if plan.offload_activations else nullcontext(),
            zgrad.autocast("cpu", zgrad.int8 if is_int8 else None, plan.precision != "fp32"),
        ):
            model(ids, labels=ids[:, 0] % 2 if labels else ids).loss.backward()
        optimizer.step()
    assert 0.7 < expected / (simd.memory_use().peak - before) <= 1


@pytest.fixture
def unloaded(monkeypatch):
    """66 million parameters, whose memory is never touched."""
    monkeypatch.setattr(memory, "_resident_now", lambda: 0)
    monkeypatch.setattr(memory, "_SLACK", 0)
    return build_decoder(DecoderConfig(16000, 512, 2048, 12, 8, 8, 4096))


def advice(unloaded, megabytes, **plan):
    with pytest.raises(WouldNotFit, match="but the test has") as refusal:
        check_memory(unloaded, MemoryPlan(**plan), Limit(megabytes * 10**6, "the test"))
    return re.sub(r".*?GB\. (It would fit with )?", "", str(refusal.value), count=1)


@pytest.mark.parametrize(
    ("megabytes", "plan", "flags"),
    [
        (2000, {"rows": 16}, "--checkpoint-activations"),
        (1400, {"rows": 16}, "--offload-activations"),
        (1000, {"rows": 1}, "--lora-rank 8 (in place of --full)"),
        (220, {"rows": 1, "length": 32, "lora_rank": 4}, "--base-dtype bf16"),
        (130, {"rows": 1, "length": 32, "lora_rank": 4}, "--base-dtype int8"),
        (4000, {"rows": 1, "ranks": 4, "ranks_on_host": 4}, "--shard-optimizer"),
        (1100, {"rows": 16, "pretrained": False}, "It might just fit with --offload-activations"),
        (
            480,
            {"rows": 64, "ranks": 2, "lora_rank": 4, "offload_activations": True},
            "--batch-size 32 (and 4 times the --accumulate)",
        ),
        (
            500,
            {"rows": 1, "pretrained": False},
            "No flags would make it fit; choose a smaller model",
        ),
    ],
)
def test_the_refusal_names_the_fewest_flags(unloaded, megabytes, plan, flags):
    assert advice(unloaded, megabytes, **{"length": 512, **plan}) == flags


def test_a_run_that_just_fits_is_let_through(unloaded):
    plan = MemoryPlan(2, 64)
    peak = estimate(unloaded, plan).peak
    assert peak == 16 * sum(p.numel() for p in unloaded.parameters())
    assert check_memory(unloaded, plan, Limit(peak, "it")) == peak
    for tighter, limit in [(plan, peak - 1), (replace(plan, ranks=2, ranks_on_host=2), peak)]:
        with pytest.raises(WouldNotFit):
            check_memory(unloaded, tighter, Limit(limit, "it"))


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/memory.max": "5000", "a/b/memory.max": "max"}, 5000),
        ("0::/elsewhere", {"memory.max": "7000"}, 7000),
        ("4:memory:/a\n0::/", {"memory/a/memory.limit_in_bytes": "6000"}, 6000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, None),
        ("0::/", {"memory.max": "max"}, None),
    ],
)
def test_the_limit_is_the_tightest_cgroups_or_the_machines(tmp_path, membership, files, expected):
    paths = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for path, text in {**paths, "proc/self/cgroup": membership}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    limit = memory.memory_limit(tmp_path)
    assert limit == (expected, "its cgroup") if expected else limit.setter == "this machine"


@pytest.mark.parametrize(("flags", "copies"), [("--full", 2), ("--lora-rank 2", 1)])
def test_dpo_of_every_weight_holds_its_base_too(command, monkeypatch, flags, copies):
    def weights(model, plan):
        with_base, alone = (estimate(model, x) for x in (plan, replace(plan, needs_base=False)))
        raise ValueError(f"{with_base.weights / alone.weights} copies")

    monkeypatch.setattr("zgrad.training.engine.fitting.check_memory", weights)
    write_model("llama", "llama")
    write_rows("a.jsonl", SAMPLES["dpo"].rows)
    said = command(f"finetune --model llama --data a.jsonl {flags}", status=2).err
    assert f"{copies}.0 copies" in said
