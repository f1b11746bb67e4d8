"""Models, adapters and runs whose files are damaged or outsized."""

import json
import shutil
import tracemalloc
import warnings
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzzing import damaged_json, only_own_refusals
from tiny_models import FAMILIES, config_of, write_model
from zgrad.cli import arguments, evaluate, predict
from zgrad.models import hub, load, loading

STORED = Path(__file__).parent.parent / "stored" / "version-1"
# Each JSON file that we read, and a command that reads it.
READERS = {
    "decoder/config.json": "eval decoder --data chats.jsonl",
    "decoder/tokenizer_config.json": "eval decoder --data chats.jsonl",
    "adapter/adapter_config.json": "eval adapter --data chats.jsonl",
    "bytes/run.json": "eval bytes --data text.txt",
    "lora/run.json": "eval lora --data chats.jsonl",
    "classifier/run.json": "predict classifier --data classes.jsonl",
    "classifier/pretrained/config.json": "predict classifier --data classes.jsonl",
}
OTHER_READERS = {
    "decoder/tokenizer.json": "generate decoder",
    "decoder/generation_config.json": "generate decoder",
    "decoder/special_tokens_map.json": "generate decoder",
    "sharded/model.safetensors.index.json": "generate sharded",
}


@pytest.fixture
def stored(command):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    shutil.copytree("decoder", "sharded")
    Path("sharded", hub.WEIGHTS).rename("sharded/part-1.safetensors")


def write_index(folder, shard):
    Path(folder, hub.INDEX).write_text(json.dumps({"weight_map": {"any": shard}}))


@pytest.mark.parametrize(("name", "line"), (READERS | OTHER_READERS).items())
def test_json_that_nests_too_deep_or_is_cut_short_is_refused(stored, command, name, line):
    deep = '{"step": 1, "deep": ' + "[" * 320 + "]" * 320 + "}"
    for content in (deep, "[" * 100_000, '{"cut": '):
        Path(name).write_text(f"{content}\n")
        assert name in command(line, status=2).err


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("llama", {"hidden_size": 2**18 + 8}, "hidden_size is 262152, .* to 262144"),
        ("llama", {"vocab_size": 2**24 + 1}, "vocab_size is 16777217"),
        ("llama", {"head_dim": 2**18}, "width is 1,048,576, past the limit"),
        ("llama", {"hidden_size": 2**18, "vocab_size": 2**24}, "parameters, past the limit"),
        ("gpt2", {"n_embd": 2**16, "n_layer": 1024}, "parameters, past the limit"),
        ("bert", {"hidden_size": 2**18, "num_hidden_layers": 9}, "parameters, past the limit"),
    ],
)
def test_an_outsized_config_is_refused_before_anything_is_allocated(
    tmp_path, family, changes, cause
):
    (tmp_path / hub.CONFIG).write_text(json.dumps(config_of(family, **changes)))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"config.json, .*{cause}"):
            load(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("run", "part", "name", "value"),
    [
        ("lora", "base", "name", None),
        ("lora", "lora", "rank", 2**40),
        ("lora", "lora", "alpha", 10**400),
        ("lora", "lora", "targets", -1),
        ("lora", "data", "columns", {"text": 1}),
        ("lora", "data", "validation_share", 1e308),
        ("bytes", "data", "files", [None]),
        ("bytes", "model", "rope_theta", 10**400),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_runs_description_with_a_wrong_value_is_damaged(stored, command, run, part, name, value):
    description = json.loads(Path(run, "run.json").read_text())
    description[part][name] = value
    Path(run, "run.json").write_text(json.dumps(description))
    error = command(f"generate {run}", status=2).err
    assert f"{run}/run.json is damaged" in error
    assert name in error


def test_flags_have_the_same_limits(command):
    assert "layers is 9,999, past" in command("train --data fox.txt --layers 9999", status=2).err


@pytest.mark.parametrize(
    "shard",
    ["../decoder/model.safetensors", "{}/model.safetensors", "..\\a.safetensors", "*.safetensors"],
)
def test_a_shard_must_be_in_the_models_folder(stored, shard):
    write_index("sharded", shard.format(Path("decoder").resolve()))
    with pytest.raises(ValueError, match="not a file of weights in the model's folder"):
        load("sharded")


def test_the_files_may_be_links_as_in_the_hubs_cache(tmp_path):
    blobs, snapshot = write_model(tmp_path / "blobs", "llama"), tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (snapshot / hub.CONFIG).symlink_to(f"../../blobs/{hub.CONFIG}")
    (snapshot / "part-1.safetensors").symlink_to(f"../../blobs/{hub.WEIGHTS}")
    write_index(snapshot, "part-1.safetensors")
    assert load(snapshot)._origin.fingerprint == load(blobs)._origin.fingerprint


@given(st.sampled_from(list(FAMILIES)).flatmap(lambda family: damaged_json(config_of(family))))
@pytest.mark.filterwarnings("ignore:.*has no use for these fields")
def test_a_config_with_any_values(tmp_path, config):
    (tmp_path / hub.CONFIG).write_text(json.dumps(config))
    with only_own_refusals():
        loading.build(hub.locate(tmp_path))


@pytest.mark.heavy
@pytest.mark.parametrize(("name", "line"), READERS.items())
@settings(max_examples=settings.default.max_examples // 3)
@given(data=st.data())
def test_a_folders_json_with_any_values(stored, monkeypatch, name, line, data):
    # A name that is no folder would be looked for on the hub.
    monkeypatch.setattr(hub, "_download", lambda name, *_, **__: hub.locate(f"./absent/{name}"))
    content = data.draw(damaged_json(json.loads((STORED / name).read_text())))
    Path(name).write_text(json.dumps(content))
    options = arguments.Parser()
    command = {"eval": evaluate, "predict": predict}[line.split()[0]]
    command.add_arguments(options)
    with warnings.catch_warnings(), only_own_refusals():
        warnings.simplefilter("ignore", UserWarning)
        command.run(options.parse_args(line.split()[1:]))
