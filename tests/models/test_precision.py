"""Pretrained models under autocast, and with a base that stays compressed."""

import copy

import numpy as np
import pytest

import zgrad
from helpers import assert_close
from tiny_models import edit_weights, padded_batch, trained_adapters, write_model
from zgrad.backends import nnpa, simd
from zgrad.backends.compressed import FORMATS
from zgrad.backends.storage import storage_of
from zgrad.core.compressed_tensor import dense
from zgrad.formats import mapped
from zgrad.models import add_lora, hub, load, load_adapter, save, save_adapter
from zgrad.models.adapters.compression import STREAMED
from zgrad.models.export.gguf import export_gguf
from zgrad.models.families.causal import KeyValueCache
from zgrad.models.loading import load_from
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.nn import functional as F
from zgrad.testing.kernels.compressed import compressed

FAMILIES = ["llama", "llama-biased", "granite-4", "gpt2", "bert", "distilbert"]
every_format = pytest.mark.parametrize("format", FORMATS)
bf16 = zgrad.autocast("cpu")


def outputs(model):
    ids, mask = padded_batch()
    is_decoder = hasattr(model, "lm_head")
    return model(ids, mask, ids.masked_fill(mask == 0, -100) if is_decoder else ids[:, 0] % 2)


def results(model, run=outputs):
    """The loss, the logits, and all gradients as one vector."""
    output = run(model)
    grads = zgrad.autograd.grad(output.loss, [p for p in model.parameters() if p.requires_grad])
    return output.loss, output.logits, zgrad.cat([grad.flatten() for grad in grads])


def assert_near(actual, expected, tolerance):
    for ours, exact in zip(actual, expected, strict=True):
        assert (ours.float() - exact).norm() <= tolerance * exact.norm()


def with_its_twin(folder, format):
    """A compressed model with adapters, and a float32 one of the very same values."""
    model = trained_adapters(load(folder, base_dtype=format), rank=2)
    twin = add_lora(load(folder), rank=2)
    twin.load_state_dict({name: dense(x) for name, x in model.state_dict().items()})
    return model, twin


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("lora", [False, True])
def test_autocast_stays_near_float32(tmp_path, family, lora):
    model = load(write_model(tmp_path, family))
    model = trained_adapters(model, rank=2) if lora else model
    lowered = results(model, bf16(outputs))
    assert [x.dtype for x in lowered] == [zgrad.float32, zgrad.bfloat16, zgrad.float32]
    assert_near(lowered, results(model), 0.1)


@pytest.mark.parametrize(("format", "steps"), [("int8", 127), ("int4", 8)])
def test_codes_are_the_nearest_steps_of_their_block(format, steps):
    values = np.random.default_rng(0).standard_normal((5, 70), np.float32)
    values[1], values[2, :32] = 0, values[2, :32] * 1e-30
    errors = np.abs(compressed(values, format).expanded() - values)
    for block in (slice(0, 32), slice(32, 64), slice(64, 70)):
        largest = np.abs(values[:, block]).max(1, keepdims=True)
        beyond_the_last_code = np.abs(values[:, block]) > largest * (steps - 0.5) / steps
        limit = np.where(beyond_the_last_code & (format == "int4"), 1, 0.5001) * largest / steps
        assert (errors[:, block] <= limit).all()


def test_int4_packs_the_halves_of_a_block_into_the_halves_of_bytes():
    values = np.zeros((1, 17), np.float32)
    values[0, [0, 1, 16]] = 4, -1.5, 1
    matrix = compressed(values, "int4")
    assert matrix.scales.tolist() == [[-0.5]]
    assert matrix.codes.tolist() == [[0x60, 0x8B] + [0x88] * 14]


@every_format
@pytest.mark.parametrize("family", FAMILIES)
def test_a_compressed_model_acts_as_its_expanded_values_do(tmp_path, monkeypatch, family, format):
    monkeypatch.setattr(mapped, "_SLICE_ELEMENTS", 1000)
    ragged = {"n_embd": 36, "n_head": 2} if family == "gpt2" else {"intermediate_size": 50}
    folder = write_model(
        tmp_path, family, **({} if family in ("distilbert", "granite-4") else ragged)
    )
    model, twin = with_its_twin(folder, format)
    assert_near(results(model), results(twin), 1e-5)
    assert_near(results(model, bf16(outputs)), results(twin, bf16(outputs)), 1e-2)

    originals = dict(load(folder).named_parameters())
    frozen = {name: p for name, p in model.named_parameters() if not p.requires_grad}
    assert all(p.is_compressed == (p.ndim == 2) for p in frozen.values())
    tolerance = {"bf16": 0.004, "int8": 0.01, "int4": 0.12}[format]
    assert_near(map(dense, frozen.values()), map(originals.get, frozen), tolerance)


@pytest.mark.parametrize(("format", "size"), [("bf16", 2), ("int8", 1.125), ("int4", 0.625)])
def test_only_the_compressed_form_stays_in_memory(tmp_path, format, size):
    folder = write_model(tmp_path, "llama", vocab_size=8000)
    before = simd.memory_use().live
    model = load(folder, base_dtype=format)
    table = model.model.embed_tokens.weight
    assert model.lm_head.weight is table
    assert table.nbytes == size * table.numel()
    assert simd.memory_use().live - before < 1.3 * table.nbytes


def test_generation_dropout_checkpointing_and_second_derivatives(tmp_path):
    pair = with_its_twin(write_model(tmp_path, "llama"), "int8")
    ids = padded_batch()[0][:1]

    def everything(model):
        with zgrad.no_grad():
            cache = KeyValueCache()
            model._hidden_states(ids[:, :-1], cache=cache)
            next_logits = model.lm_head(model._hidden_states(ids[:, -1:], cache=cache))
        trained = [p for p in model.parameters() if p.requires_grad]
        (first,) = zgrad.autograd.grad(outputs(model).loss, trained[0], create_graph=True)
        (second,) = zgrad.autograd.grad(first.square().sum(), trained[1])
        model.train().gradient_checkpointing_enable()
        model.model.layers[0].self_attn.q_proj.dropout = 0.5
        zgrad.manual_seed(1)
        with zgrad.autograd.graph.save_on_disk(tmp_path):
            return next_logits, second, *results(copy.deepcopy(model))

    assert_near(*map(everything, pair), 1e-4)


@every_format
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_offload_keeps_no_copy_of_a_compressed_weight(tmp_path, family, format):
    model, twin = with_its_twin(write_model(tmp_path, family), format)
    with nnpa.offload("sim-z16", backward=True), zgrad.profile() as profile:
        assert_near(results(model), results(twin), 0.03)
        assert_near(results(model, bf16(outputs)), results(twin), 0.1)
    placed = {(row.phase, row.backend) for row in profile.rows if row.op == "compressed_matmul"}
    assert placed == {("forward", "nnpa"), ("backward", "nnpa")}
    codes = [p._matrix.codes for p in model.parameters() if p.is_compressed]
    assert all(storage_of(array).copies is None for array in codes)


@every_format
def test_exports_hold_the_values_that_were_trained_on(tmp_path, format):
    base = write_model(tmp_path / "base", "llama")
    model, twin = with_its_twin(base, format)
    expected = outputs(model).logits
    save(model, tmp_path / "merged")
    assert_close(outputs(load(tmp_path / "merged")).logits, expected, 1e-4)

    save_adapter(model, tmp_path / "adapter")
    assert outputs(load(tmp_path / "adapter", base_dtype=format)).logits.equal(expected)
    again = load(base, base_dtype=format)
    load_adapter(again, tmp_path / "adapter")
    assert outputs(again).logits.equal(expected)

    for name, each in (("model", model), ("twin", twin)):
        export_gguf(each, Tokenizer(base), tmp_path / name, "f32", "little")
    assert (tmp_path / "model").read_bytes() == (tmp_path / "twin").read_bytes()


def test_misuse_is_refused(tmp_path):
    folder = write_model(tmp_path / "base", "llama")
    with pytest.raises(
        ValueError, match="base_dtype must be one of 'fp32', 'bf16', 'int8', 'int4'"
    ):
        load(folder, base_dtype="int3")
    model = load(folder, base_dtype="int8")
    weight, before = model.lm_head.weight, outputs(model).loss
    for misuse in (
        model.requires_grad_,
        weight.zero_,
        weight.numpy,
        model.half,
        lambda: weight + 1,
        lambda: setattr(weight, "data", weight.expanded()),
        lambda: model.load_state_dict(load(folder).state_dict()),
        lambda: zgrad.save(model.state_dict(), tmp_path / "state"),
        lambda: F.embedding(zgrad.tensor([1]), weight, max_norm=1.0),
    ):
        with pytest.raises(RuntimeError, match=r"\[272, 32\] is compressed to int8.*base_dtype"):
            misuse()
    assert outputs(model).loss.equal(before)
    with pytest.raises(
        RuntimeError, match=r"needs float32 .* \(\.\.\., 32\).*got float32 \[2, 5\]"
    ):
        F.linear(zgrad.ones(2, 5), weight)
    with pytest.raises(IndexError, match="272 embeddings"):
        F.embedding(zgrad.tensor([272]), weight)

    name = "model.embed_tokens.weight"
    edit_weights(folder / "model.safetensors", lambda weights: weights[name][3].fill_(np.inf))
    with pytest.raises(ValueError, match=f"{name} has values that are not finite"):
        load(folder, base_dtype="int4")


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_streamed_base_gives_a_dense_ones_results_from_its_codes_alone(tmp_path, family):
    sizes = {"llama": {"hidden_size": 64, "vocab_size": 2100}, "gpt2": {"n_embd": 64}}
    source = hub.locate(write_model(tmp_path, family, **sizes[family]))
    streamed, whole = (add_lora(load_from(source, base_dtype=x), 2) for x in (STREAMED, "fp32"))
    streamed.load_state_dict({k: p for k, p in whole.named_parameters() if p.requires_grad}, False)
    assert_near(results(streamed), results(whole), 1e-5)
    frozen = [p for p in streamed.parameters() if p.is_compressed]
    assert not sum(p.nbytes for p in frozen)

    int8 = zgrad.autocast("cpu", zgrad.int8)(outputs)
    assert_near(results(streamed, int8), results(whole), 0.05)
    assert 0 < sum(p.nbytes for p in frozen) < 2.3 * sum(p.numel() for p in frozen)
    with zgrad.profile() as profile:
        results(streamed, int8)
    assert {row.op for row in profile.rows} & {"int8_linear", "round_rows"} == {"int8_linear"}


def test_a_streamed_base_may_be_deleted_but_not_overwritten(tmp_path):
    folders = [write_model(tmp_path / name, "llama") for name in ("deleted", "overwritten")]
    deleted, overwritten = (load_from(hub.locate(x), base_dtype=STREAMED) for x in folders)
    expected = outputs(overwritten).loss
    (tmp_path / "deleted/model.safetensors").unlink()
    assert outputs(deleted).loss.equal(expected)
    (tmp_path / "overwritten/model.safetensors").write_bytes(b"")
    with pytest.raises(ValueError, match="has changed, while the run still reads it"):
        outputs(overwritten)


@pytest.mark.parametrize("format", ["fp32", "int4"])
def test_a_compiled_int8_pass_over_adapters_follows_the_eager_one(tmp_path, format):
    folder = write_model(tmp_path, "llama", hidden_size=64, intermediate_size=64, vocab_size=2100)
    model = trained_adapters(load(folder, base_dtype=format), rank=2)
    trained = [p for p in model.parameters() if p.requires_grad]

    def gradients(ids):
        with zgrad.autocast("cpu", zgrad.int8):
            loss = model(ids, labels=ids).loss
        return zgrad.cat([grad.flatten() for grad in zgrad.autograd.grad(loss, trained)])

    compiled = zgrad.compile(gradients)
    for _ in range(4):
        ids = zgrad.randint(4, 260, (2, 6))
        assert_near([compiled(ids)], [gradients(ids)], 1e-5)
