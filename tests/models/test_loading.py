"""`zgrad.models.load`: what it reads, and what it refuses."""

import http.server
import json
import shutil
import threading

import numpy as np
import pytest

import zgrad
from helpers import assert_close, run_python
from tiny_models import config_of, edit_json, edit_weights, padded_batch, write_model
from zgrad.formats import mapped
from zgrad.models import load
from zgrad.models.config_fields import Fields
from zgrad.models.families.rotary import frequencies, read_rope

NORM = "model.norm.weight"


def logits(folder, **options):
    zgrad.manual_seed(0)
    return load(folder, **options)(*padded_batch()).logits


@pytest.mark.parametrize(
    "config",
    [{"rope_theta": 500000}, {"rope_parameters": {"rope_type": "default", "rope_theta": 500000}}],
)
def test_the_rope_base_is_found_at_the_top_or_nested(config):
    assert_close(frequencies(4, *read_rope(Fields(config), 64)), [1, 0.00141421], 1e-8)


def test_a_model_comes_in_eval_mode_in_float32_and_tied(tmp_path):
    model = load(write_model(tmp_path, "llama"))
    assert not any(module.training for module in model.modules())
    assert {p.dtype for p in model.parameters()} == {zgrad.float32}
    assert model.lm_head.weight is model.model.embed_tokens.weight


@pytest.mark.always
@pytest.mark.parametrize("dtype", [zgrad.float32, zgrad.float16, zgrad.bfloat16])
def test_weights_are_read_in_pieces_from_shards(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(mapped, "_PIECE_BYTES", 1000)
    single = write_model(tmp_path, "qwen2") / "model.safetensors"
    weights = {name: x.to(dtype) for name, x in zgrad.load(single).items()}
    single.unlink()
    places = {name: f"part-{number % 3}.safetensors" for number, name in enumerate(weights)}
    for shard in set(places.values()):
        zgrad.save(
            {name: x for name, x in weights.items() if places[name] == shard}, tmp_path / shard
        )
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    loaded = load(tmp_path).state_dict()
    assert all(zgrad.equal(loaded[name], x.float()) for name, x in weights.items())


def test_tensors_need_not_be_aligned(tmp_path):
    path = write_model(tmp_path, "llama") / "model.safetensors"
    expected, data = logits(tmp_path), path.read_bytes()
    length = int.from_bytes(data[:8], "little")
    path.write_bytes(
        (length + 1).to_bytes(8, "little") + data[8 : 8 + length] + b" " + data[8 + length :]
    )
    assert zgrad.equal(logits(tmp_path), expected)


@pytest.mark.parametrize(
    ("family", "rename", "spare"),
    [
        ("gpt2", lambda name: name.removeprefix("transformer."), "h.0.attn.masked_bias"),
        ("bert", lambda name: name.replace("Norm.weight", "Norm.gamma"), "cls.predictions.bias"),
        (
            "bert",
            lambda name: name[5:].replace("Norm.bias", "Norm.beta"),
            "embeddings.position_ids",
        ),
        ("llama", str, "model.layers.0.self_attn.rotary_emb.inv_freq"),
    ],
)
def test_older_checkpoints_names(tmp_path, family, rename, spare):
    path = write_model(tmp_path, family) / "model.safetensors"
    expected = logits(tmp_path)
    zgrad.save({spare: zgrad.arange(3)} | {rename(k): x for k, x in zgrad.load(path).items()}, path)
    assert zgrad.equal(logits(tmp_path), expected)


def test_a_classifier_keeps_its_head_unless_the_labels_change(tmp_path):
    zgrad.models.save(
        load(write_model(tmp_path / "base", "bert"), num_labels=3), tmp_path / "three"
    )
    stored = zgrad.load(tmp_path / "three/model.safetensors")["classifier.weight"]
    for count in (None, 3):
        assert zgrad.equal(load(tmp_path / "three", count).classifier.weight, stored)
    with pytest.warns(UserWarning, match="replaces the trained head for 'LABEL_0', 'LABEL_1'"):
        assert logits(tmp_path / "three", num_labels=5).shape == (3, 5)
    edit_weights(
        tmp_path / "three/model.safetensors",
        lambda w: [w.pop(f"classifier.{x}") for x in ("weight", "bias")],
    )
    with pytest.raises(ValueError, match=r"lacks the tensor classifier\.weight"):
        load(tmp_path / "three")


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("llama", {"model_type": "t5"}, 'model_type is "t5", but zgrad supports only "llama"'),
        ("llama", {"model_type": None}, "model_type is null"),
        ("llama", {"hidden_size": "32"}, "hidden_size"),
        ("llama", {"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000"),
        ("llama", {"num_key_value_heads": 3}, "3 key-value heads"),
        ("llama", {"hidden_act": "relu2"}, "hidden_act"),
        ("llama", {"rope_scaling": {"rope_type": "longrope"}}, "rope_scaling.rope_type"),
        ("llama", {"rope_scaling": {"type": "dynamic", "alpha": 4}}, "rope_scaling.factor"),
        ("llama", {"rope_scaling": {"type": "yarn", "beta_fast": "9"}}, "rope_scaling.beta_fast"),
        ("llama", {"rope_parameters": {"mrope_section": [1]}}, "rope_parameters.mrope_section"),
        ("llama", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("llama", {"sliding_window": 4}, "sliding_window"),
        ("llama", {"logits_scaling": 4}, "logits_scaling"),
        ("llama", {"pad_token_id": 999}, "pad_token_id"),
        ("mistral", {"attention_bias": True}, "attention_bias"),
        ("mistral", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("granite-4", {"layer_types": ["attention", "mamba"]}, "'mamba' layer"),
        ("granite-4", {"layer_types": None}, "'mamba' layer"),
        ("granite-4", {"num_local_experts": 4}, "num_local_experts"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"num_attention_heads": 2}, "num_attention_heads is 2"),
        ("gpt2", {"n_head": 5}, "n_head is 5"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert", {"is_decoder": True}, "is_decoder"),
        ("bert", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("bert", {"id2label": {"1": "a"}}, "id2label"),
    ],
)
def test_a_field_that_is_not_honoured_is_refused_by_name(tmp_path, family, changes, cause):
    (tmp_path / "config.json").write_text(json.dumps(config_of(family, **changes)))
    with pytest.raises(ValueError, match=f"config.json, .*{cause}"):
        load(tmp_path)


def test_an_unknown_field_is_named(tmp_path):
    edit_json(write_model(tmp_path, "llama") / "config.json", novelty=2, _private=1, nothing=None)
    with pytest.warns(UserWarning, match="config.json: novelty$"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda w: w.pop(NORM), f"lacks the tensor {NORM}$"),
        (lambda w: w.update({NORM: w[NORM][1:]}), rf"{NORM} has shape \[31\], but .* \[32\]"),
        (lambda w: w.update({NORM: w[NORM].char()}), f"{NORM} is int8"),
        (lambda w: w.update({"score.weight": w[NORM] + 0}), "score.weight has no place"),
        (
            lambda w: w.update({"lm_head.weight": zgrad.ones(272, 32)}),
            "tie_word_embeddings is true",
        ),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(tmp_path, edit, cause):
    edit_weights(write_model(tmp_path, "llama") / "model.safetensors", edit)
    with pytest.raises(ValueError, match=cause):
        load(tmp_path)


def test_wrong_files_are_refused(tmp_path):
    path = write_model(tmp_path, "llama") / "model.safetensors"
    with pytest.raises(ValueError, match="is a file"):
        load(path)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ValueError, match=r"model\.safetensors: it is truncated"):
        load(tmp_path)
    path.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match=r"pytorch_model\.bin: it is truncated"):
        load(tmp_path)
    (tmp_path / "pytorch_model.bin").rename(tmp_path / "model.ckpt")
    with pytest.raises(ValueError, match=r"only model\.ckpt; read that with zgrad\.load"):
        load(tmp_path)
    index = {"weight_map": {NORM: "../elsewhere.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ValueError, match="not a file of weights in the model's folder"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("family", "arguments", "cause"),
    [
        ("llama", [zgrad.tensor([1, 2])], r"must be \(batch, length\)"),
        ("llama", [zgrad.tensor([[1, 2]]), zgrad.ones(1, 3)], "attention_mask must have"),
        ("llama", [zgrad.tensor([[1, 2]]), None, zgrad.tensor([[1]])], "labels must have"),
        ("gpt2", [zgrad.ones(1, 129).long()], "129 tokens are more than its 128 positions"),
        ("roberta", [zgrad.ones(1, 128).long()], "128 tokens are more than its 127 positions"),
    ],
)
def test_bad_inputs_are_refused(tmp_path, family, arguments, cause):
    with pytest.raises(RuntimeError, match=cause):
        load(write_model(tmp_path, family))(*arguments)


def test_logits_beside_a_loss_are_computed_only_if_read_and_never_stale(tmp_path):
    model, (ids, _) = load(write_model(tmp_path, "granite")), padded_batch()
    early, late = model(ids, labels=ids), model(ids, labels=ids)
    with zgrad.profile() as profile, zgrad.no_grad():
        expected = zgrad.nn.functional.cross_entropy(early.logits[:, :-1].mT, ids[:, 1:])
    assert "linear" in {row.op for row in profile.rows}
    assert early.logits.requires_grad
    assert_close(early.loss, expected)
    late.loss.backward()
    zgrad.optim.SGD(model.model.norm.parameters(), lr=0.1).step()
    assert early.logits.shape == (3, 9, 272)
    with pytest.raises(RuntimeError, match="weights have changed"):
        late.logits  # noqa: B018


class MockHub(http.server.BaseHTTPRequestHandler):
    """Serves the server's `folder` as owner/tiny."""

    commit = "a" * 40

    def do_HEAD(self):
        path, folder = self.path.partition("?")[0], self.server.folder
        files = sorted(folder.iterdir())
        if "/owner/tiny/resolve/" in path:
            body = (folder / path.rpartition("/")[2]).read_bytes()
        elif "/owner/tiny/tree/" in path:
            listed = [
                {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": f.name}
                for f in files
            ]
            body = json.dumps(listed).encode()
        else:
            siblings = [{"rfilename": file.name} for file in files]
            body = json.dumps(
                {"id": "owner/tiny", "sha": self.commit, "siblings": siblings}
            ).encode()
        self.send_response(200 if "/owner/tiny" in path else 404)
        headers = {
            "Content-Length": len(body),
            "X-Repo-Commit": self.commit,
            "ETag": f'"{len(body)}"',
        }
        for header in (headers | {"X-Error-Code": "RepoNotFound"}).items():
            self.send_header(*header)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


@pytest.mark.heavy
def test_a_hub_name_is_downloaded_and_then_works_offline(tmp_path):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), MockHub)
    server.folder = write_model(tmp_path / "served", "llama")
    shutil.copy(server.folder / "model.safetensors", server.folder / "consolidated.safetensors")
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def generate(name):
        return run_python(
            *f"-m zgrad generate {name} --temperature 0 --max-tokens 9".split(),
            cwd=tmp_path,
            HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}",
            HF_HOME=str(tmp_path / "cache"),
            HF_HUB_CACHE=str(tmp_path / "cache/hub"),
            HF_HUB_DISABLE_TELEMETRY="1",
            NO_PROXY="127.0.0.1",
        )

    try:
        local, online, unknown = map(generate, ["served", "owner/tiny", "owner/other"])
    finally:
        server.shutdown()
        server.server_close()
    offline, unreachable = map(generate, ["owner/tiny", "owner/other"])
    assert local.stdout == online.stdout == offline.stdout != ""
    assert not list((tmp_path / "cache").rglob("consolidated*"))
    for done, cause in (
        (unknown, "nor a model that the hub offers"),
        (unreachable, "out of reach"),
    ):
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
        assert cause in done.stderr


@pytest.mark.heavy
def test_offline_a_cache_needs_only_the_files_that_are_read(command, monkeypatch, tmp_path):
    repository = tmp_path / "hub/models--owner--tiny"
    snapshot = write_model(repository / "snapshots" / MockHub.commit, "llama")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(MockHub.commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    trees, line = pytest.importorskip("huggingface_hub._tree_cache"), "generate owner/tiny"

    def list_also(name):
        names = [name, *(path.name for path in snapshot.iterdir())]
        entries = dict.fromkeys(names, trees.TreeCacheEntry(1, "c" * 40))
        trees.write_tree_cache(str(repository), MockHub.commit, entries)

    weights = (snapshot / "model.safetensors").rename(tmp_path / "weights")
    err = command(line, status=2).err
    assert "model.safetensors of owner/tiny is not on this machine" in err
    assert "pickle" not in err
    weights.rename(snapshot / "model.safetensors")
    list_also("vocab.json")
    command(f"{line} --max-tokens 1")
    list_also("chat_template.jinja")
    assert "chat_template.jinja" in command(line, status=2).err
    assert logits("owner/tiny").shape == (3, 9, 272)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("modules.json", '[{"type": "sentence_transformers.models.Dense"}]', "Dense head"),
        ("value_head.safetensors", "", "head in value_head"),
    ],
)
def test_a_head_beside_the_weights_is_not_left_out(tmp_path, name, text, cause):
    (write_model(tmp_path, "bert") / name).write_text(text)
    with pytest.raises(ValueError, match=cause):
        load(tmp_path)


def test_fingerprints_follow_the_values(tmp_path):
    path = write_model(tmp_path, "llama") / "model.safetensors"
    before = load(tmp_path)._origin.fingerprint
    edit_weights(path, lambda weights: weights[NORM].mul_(np.float32(1.001)))
    assert load(tmp_path)._origin.fingerprint != before
