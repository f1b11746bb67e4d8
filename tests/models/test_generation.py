"""Replayed steps over a shared cache write what whole forward passes would."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import zgrad
from tiny_models import DECODERS, write_model
from zgrad.models.families.causal import KeyValueCache
from zgrad.models.text import generation
from zgrad.models.text.generation import Reply, Sampling
from zgrad.training import load_run

PROMPTS = ["hi", "the fox", "", "a much longer prompt than the others", "ox"]
GREEDY = {"temperature": 0, "max_tokens": 6}


class Listening(Reply):
    """Keeps the logits that it is given."""

    def __init__(self, prompt, count):
        sampling = Sampling(zgrad.Generator().manual_seed(count), 2.0)
        super().__init__(prompt, count, sampling, spell=lambda ids: map(str, itertools.count()))
        self.heard = []

    def extend(self, logits):
        self.heard.append(logits.copy())
        super().extend(logits)


def written(model, sizes, batch_size):
    draw = np.random.default_rng(0)
    replies = [Listening(draw.integers(4, 260, size).tolist(), count) for size, count in sizes]
    texts = list(generation.write(model, replies, batch_size))
    assert [len(x.heard) for x in replies] == [count for _, count in sizes]
    assert texts == ["".join(x.pieces) for x in replies]
    return replies


@zgrad.no_grad()
def check_against_whole_passes(model, replies, tolerance=1e-4):
    for reply in replies:
        expected = model(zgrad.tensor([reply.tokens])).logits[0, -len(reply.heard) - 1 : -1]
        heard = np.reshape(reply.heard, expected.shape)
        np.testing.assert_allclose(heard, expected.numpy(), atol=tolerance)


@pytest.mark.parametrize("family", DECODERS)
def test_rows_that_join_leave_and_outgrow_their_room(tmp_path, monkeypatch, family):
    monkeypatch.setattr(generation, "_ROOM_STEP", 2)
    model = zgrad.models.load(write_model(tmp_path, family))
    check_against_whole_passes(model, written(model, [(1, 14), (3, 2), (2, 0), (2, 1), (9, 4)], 3))


@pytest.mark.parametrize("base_dtype", ["fp32", "bf16", "int8", "int4"])
@pytest.mark.parametrize("family", ["llama-biased", "gpt2"])
def test_adapters_on_a_compressed_base(tmp_path, family, base_dtype):
    model = zgrad.models.load(write_model(tmp_path, family), base_dtype=base_dtype)
    for name, parameter in zgrad.models.add_lora(model).named_parameters():
        if "lora_B" in name:
            zgrad.nn.init.normal_(parameter, std=0.1)
    check_against_whole_passes(model, written(model, [(20, 4), (18, 3)], 2))


@zgrad.no_grad()
def test_dynamic_rope_stretches_each_row_by_its_own_length(tmp_path):
    rope = {"rope_scaling": {"type": "dynamic", "factor": 4.0}, "max_position_embeddings": 6}
    model = zgrad.models.load(write_model(tmp_path, "llama", **rope))
    for reply in written(model, [(2, 8), (9, 5)], 2):
        cache = KeyValueCache()
        for end, heard in enumerate(reply.heard, len(reply.tokens) - len(reply.heard)):
            ids = zgrad.tensor([reply.tokens[cache.length : end]])
            expected = model.lm_head(model._hidden_states(ids, cache=cache)[0, -1])
            np.testing.assert_allclose(heard, expected.numpy(), atol=1e-4)


@zgrad.no_grad()
def test_past_its_context_a_row_sees_the_newest_tokens(tmp_path):
    model = zgrad.models.load(write_model(tmp_path, "llama", max_position_embeddings=6))
    for reply in written(model, [(2, 7), (8, 2), (5, 3)], 2):
        for end, heard in enumerate(reply.heard, len(reply.tokens) - len(reply.heard)):
            expected = model(zgrad.tensor([reply.tokens[:end][-6:]])).logits[0, -1]
            np.testing.assert_allclose(heard, expected.numpy(), atol=1e-4)


def test_steps_after_the_first_run_none_of_the_models_python(tmp_path):
    model, calls = zgrad.models.load(write_model(tmp_path, "llama")), []
    model.lm_head.register_forward_hook(lambda *_: calls.append(1))
    written(model, [(3, 9)], 1)
    assert len(calls) == 2  # for the prompt, and for the recording


def test_a_replayed_step_is_offloaded(tmp_path):
    model = zgrad.models.load(write_model(tmp_path, "llama"))

    def offloaded(count):
        with zgrad.backends.nnpa.offload("sim-z17"), zgrad.profile() as profile:
            replies = written(model, [(3, count), (5, count)], 2)
        check_against_whole_passes(model, replies, 0.1)
        return sum(row.calls for row in profile.rows if row.backend == "nnpa")

    assert offloaded(4) > offloaded(3)


@pytest.mark.parametrize("limits", [(5, 1.0, 0), (5, 0.5, 0), (None, 0.8, 0), (None, 1.0, 0.3)])
def test_sampling_draws_from_just_the_tokens_within_its_limits(limits):
    top_k, top_p, min_p = limits
    scores = np.random.default_rng(1).permutation(12) * 0.3
    order = np.argsort(-scores)[:top_k]
    chances = np.exp(scores[order]) / np.exp(scores[order]).sum()
    allowed = order[(chances.cumsum() - chances < top_p) & (chances >= min_p * chances[0])]
    sampling = Sampling(zgrad.Generator().manual_seed(0), 1.0, *limits)
    assert {sampling.choose(scores) for _ in range(100)} == set(allowed.tolist())


def test_a_reply_is_the_same_alone_and_in_any_batch(tmp_path):
    run = load_run(write_model(tmp_path, "llama"))
    alone = [run.generate(prompt, **GREEDY) for prompt in PROMPTS]
    assert len(set(alone)) > 2
    assert run.generate(PROMPTS, **GREEDY) == alone == run.generate(PROMPTS, batch_size=2, **GREEDY)
    assert run.generate([]) == []

    seeded = {"seed": 1, "max_tokens": 6, "temperature": 1}
    samples = run.generate(["hi"] * 3, **seeded)
    assert len(set(samples)) == 3
    assert samples == run.generate(["hi"] * 3, batch_size=1, **seeded)
    assert samples[0] == run.generate("hi", **seeded)


def test_each_reply_of_a_batch_ends_at_its_own_stop_string(tmp_path):
    folder = write_model(tmp_path, "llama")
    whole = load_run(folder).generate(PROMPTS, **GREEDY | {"max_tokens": 12})
    stop = next(x for text in whole for x in text[:-3] if x.isascii() and x.isalnum())
    (folder / "generation_config.json").write_text(json.dumps({"stop_strings": [stop]}))
    run = load_run(folder)
    cut = run.generate(PROMPTS, **GREEDY | {"max_tokens": 12})
    assert whole != cut == [run.generate(x, **GREEDY | {"max_tokens": 12}) for x in PROMPTS]


def test_generate_reads_lines_and_every_kind_of_row(command):
    run, flags = load_run(write_model("model", "llama")), "--temperature 0 --max-tokens 6"

    def printed(more):
        return list(map(json.loads, command(f"generate model {flags} {more}").out.splitlines()))

    Path("lines.txt").write_text("\n".join(PROMPTS))
    assert printed("--data lines.txt") == [
        {"row": number, "prompt": prompt, "completion": run.generate(prompt, **GREEDY)}
        for number, prompt in enumerate(PROMPTS, 1)
    ]
    asked = {"role": "user", "content": "hi"}
    rows = [
        {"prompt": "hi", "completion": "left out"},
        {"instruction": "hi", "input": "ox", "output": "left out"},
        {"messages": [asked, {"role": "assistant", "content": "left out"}]},
        {"messages": [asked], "system": "own"},
        {"prompt": [asked]},
    ]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    meant = [
        ("hi", "usual"),
        ("hi\n\nox", "usual"),
        ("hi", "usual"),
        ("hi", "own"),
        ("hi", "usual"),
    ]
    expected = [run.generate(prompt, system=system, **GREEDY) for prompt, system in meant]
    assert [x["completion"] for x in printed("--data rows.jsonl --system usual")] == expected
    assert run.generate(rows, system="usual", **GREEDY) == expected

    Path("named.csv").write_text("id,body\n7,hi\n")
    (found,) = printed("--data named.csv --prompt-column body")
    assert found["completion"] == run.generate("hi", **GREEDY)


def test_generate_refuses_a_bad_row_before_it_writes_anything(command):
    write_model("model", "llama")
    Path("long.txt").write_text("hi\n" + "z" * 200)
    Path("chat.jsonl").write_text(json.dumps({"messages": [{"role": "user", "content": "hi"}]}))
    for flags, cause in {
        "--data long.txt --batch-size 1": "long.txt, line 2: the prompt is",
        "--data chat.jsonl --no-chat-template": "messages need a chat template",
        "--data long.txt --prompt hi": "either --prompt or --data",
        "--batch-size 2": "--batch-size does not apply",
        "--encoding cp1252": "--encoding does not apply",
    }.items():
        printed = command(f"generate model {flags}", status=2)
        assert cause in printed.err
        assert not printed.out


@pytest.mark.heavy
@pytest.mark.parametrize(
    "training",
    [
        "finetune --model model --max-length 16",
        "finetune --model model --max-length 16 --full",
        "train --layers 1 --width 32 --max-length 8",
    ],
)
def test_base_dtype_compresses_any_run_for_generation_alone(command, training):
    write_model("model", "llama")
    command(f"{training} --data fox.txt --steps 1 --out run")
    run = load_run("run")

    def kernels_of(**options):
        with zgrad.profile() as profile:
            assert len(run.generate(["hi", "ox"], **GREEDY, **options)) == 2
        return {row.op for row in profile.rows}

    assert "compressed_matmul" in kernels_of(base_dtype="int8")
    assert "compressed_matmul" not in kernels_of()
