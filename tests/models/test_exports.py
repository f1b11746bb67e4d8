"""An export is the model that its run trained, and a run or an adapter needs its very base."""

import json
import shutil
from pathlib import Path

import gguf
import pytest
import tokenizers

import zgrad
from tiny_models import (
    BOS,
    EOS,
    PAD,
    ROLE,
    TEMPLATE,
    edit_json,
    edit_weights,
    write_model,
    write_rows,
    write_tokenizer,
)

CHATS = "finetune --model llama --data chats.jsonl --out run --steps 2 --lr 0.02"
ENDED_BY_ROLE = "{% for m in messages %}{{ m.content }}<|role|>{% endfor %}"
pytestmark = pytest.mark.heavy


@pytest.fixture(autouse=True)
def _model_and_data(command):
    write_model("llama", "llama", num_hidden_layers=1)
    write_rows("chats.jsonl", ({"prompt": "?" * n, "completion": "ok then"} for n in range(1, 15)))


def behaviour(command, name):
    scores = json.loads(command(f"eval {name} --data chats.jsonl --json").out)
    reply = command(f"generate {name} --prompt hi --temperature 0 --max-tokens 5").out
    return scores["tokens"], pytest.approx(scores["loss"], abs=2e-5), reply


def gguf_of(command, name):
    err = command(f"export {name} --format gguf --to model.gguf").err
    fields = gguf.GGUFReader("model.gguf").fields
    return {key.removeprefix("tokenizer."): field.contents() for key, field in fields.items()}, err


@pytest.mark.parametrize(
    "flags",
    ["--no-chat-template", "--data fox.txt", "--max-length 25", "--base-dtype int4"],
)
def test_exports_and_their_exports_behave_as_the_run(command, flags):
    command(f"{CHATS.replace('--data chats.jsonl', '') if '--data' in flags else CHATS} {flags}")
    command("export run --format peft --to adapter")
    command("export run --format hf --to merged")
    command("export adapter --format peft --to again")
    expected = behaviour(command, "run")
    assert [behaviour(command, name) for name in ("adapter", "merged", "again")] == [expected] * 3
    assert ("chat_template" in gguf_of(command, "again")[0]) == (flags != "--no-chat-template")
    assert "chats.jsonl" not in Path("merged/zgrad.json").read_text()


def test_every_template_is_exported_with_the_date_that_it_saw(command):
    write_tokenizer("llama", template="{{ strftime_now('%Y \"%j') }}" + TEMPLATE)
    Path("llama/chat_template.jinja").write_text("{{ strftime_now('%Y-%j') }}" + TEMPLATE)
    Path("llama/additional_chat_templates").mkdir()
    Path("llama/additional_chat_templates/tool_use.jinja").write_text(ENDED_BY_ROLE)
    command(CHATS)
    stored = json.loads(Path("run/run.json").read_text())["data"]
    edit_json("run/run.json", data=stored | {"date": "1999-02-03T00:00:00"})
    command("export run --format hf --to merged")
    assert behaviour(command, "merged") == behaviour(command, "run")
    keys, _ = gguf_of(command, "merged")
    assert keys["chat_template"] == '{{ "1999-034" }}' + TEMPLATE
    assert keys["chat_templates"] == ["tool_use"]
    assert keys["chat_template.tool_use"] == ENDED_BY_ROLE


def test_exports_stop_at_the_token_that_ended_the_runs_texts(command):
    edit_json("llama/config.json", eos_token_id=PAD, repetition_penalty=1.5)
    command(f"{CHATS} --no-chat-template")
    assert f"eos_token_id=[{EOS}, {PAD}]" in command("export run --format peft --to out").err
    generation = json.loads(Path("out/generation_config.json").read_text())
    assert (generation["eos_token_id"], generation["repetition_penalty"]) == ([EOS, PAD], 1.5)


def test_gguf_opens_and_ends_a_chat_as_the_run_did(command):
    write_tokenizer("llama", template=ENDED_BY_ROLE)
    Path("llama/generation_config.json").write_text(json.dumps({"eos_token_id": [BOS, PAD]}))
    edit_json("llama/generation_config.json", do_sample=True, top_p=0.5, repetition_penalty=2)
    command(CHATS)
    keys, err = gguf_of(command, "run")
    assert [keys[f"general.sampling.{name}"] for name in ("top_p", "penalty_repeat")] == [0.5, 2]
    assert [keys[f"ggml.{name}_token_id"] for name in ("eos", "eot", "eom")] == [EOS, ROLE, BOS]
    assert "stop at ['<pad>']" in err
    assert not keys["ggml.add_bos_token"]


@pytest.mark.parametrize(
    ("changes", "context", "cause"),
    [
        ({"model_type": "mistral", "sliding_window": 9}, 9, "slides no window"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, 128, "128 tokens, and not 256"),
        ({"rope_scaling": {"type": "yarn", "factor": 2}}, 256, ""),
    ],
)
def test_gguf_says_what_shortens_its_context(command, changes, context, cause):
    edit_json("llama/config.json", **changes)
    keys, err = gguf_of(command, "llama")
    assert (keys["llama.context_length"], bool(err)) == (context, bool(cause))
    assert cause in err


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda t: t.update(normalizer={"type": "NFKC"}), "normalizer NFKC"),
        (lambda t: t["model"].update(ignore_merges=True), "ignore_merges"),
        (lambda t: t["model"].update(end_of_word_suffix="</w>"), "end_of_word_suffix"),
        (lambda t: t["model"].update(byte_fallback=True), "pre_tokenizer ByteLevel"),
        (lambda t: t["model"].update(merges=[]), "merges"),
        (lambda t: t["pre_tokenizer"].update(add_prefix_space=True), "add_prefix_space"),
        (lambda t: t["added_tokens"][ROLE].update(rstrip=True), "rstrip for the token '<|role|>'"),
        (lambda t: (x := t["post_processor"]["single"]).insert(0, x[0]), "post_processor"),
    ],
)
def test_gguf_drops_no_setting_of_the_tokenizer(command, edit, cause):
    description = json.loads(Path("llama/tokenizer.json").read_text())
    edit(description)
    edit_json("llama/tokenizer.json", **description)
    assert cause in command("export llama --format gguf --to model.gguf", status=2).err


def test_a_classifiers_export_cuts_where_its_run_did(command):
    path = write_model("bert", "bert", num_hidden_layers=1) / "tokenizer.json"
    backend = tokenizers.Tokenizer.from_file(str(path))
    backend.enable_truncation(4)
    backend.enable_padding(length=30)
    backend.save(str(path))
    write_rows("rows.jsonl", ({"text": f"{n} " * 20, "label": "ab"[n % 2]} for n in range(12)))
    command("finetune --model bert --data rows.jsonl --out run --steps 1 --max-length 9")
    command("export run --format hf --to out")
    assert len(tokenizers.Tokenizer.from_file("out/tokenizer.json").encode("z" * 50)) == 9
    assert json.loads(Path("out/tokenizer_config.json").read_text())["model_max_length"] == 9
    assert command("predict out --data rows.jsonl") == command("predict run --data rows.jsonl")


def test_a_trained_head_stays_for_some_of_its_labels_and_is_named_when_it_goes(command):
    def finetune(model, labels):
        rows = ({"text": "x" * n, "label": labels[n % len(labels)]} for n in range(1, 13))
        data = write_rows("rows.jsonl", rows)
        return command(f"finetune --model {model} --data {data} --out {labels} --steps 1").err

    assert "replaces" not in finetune(write_model("bert", "bert", num_hidden_layers=1), "abc")
    command("export abc --format hf --to three")
    assert "the model's own head" in finetune("three", "ac")
    assert "replaces the trained head for 'a', 'b', 'c'" in finetune("three", "xyz")


@pytest.mark.parametrize("change", ["the last weight", "the config", "an adapter"])
def test_a_base_that_changed_anywhere_is_refused(command, change):
    write_model("llama", "llama", num_hidden_layers=1, vocab_size=900)
    command(CHATS)
    command("export run --format peft --to adapter")
    if change == "the config":
        edit_json("llama/config.json", rms_norm_eps=0.1)
    elif change == "an adapter":
        shutil.copytree("adapter", "llama", dirs_exist_ok=True)
    else:
        table = "model.embed_tokens.weight"
        edit_weights("llama/model.safetensors", lambda weights: weights[table][-1, -1].add_(1))
    for name in ("run", "adapter"):
        err = command(f"generate {name}", status=2).err
        assert ("has an adapter" if change == "an adapter" else "differ") in err


def test_every_command_says_where_an_unfinished_run_stands(command):
    shutil.copytree(Path(__file__).parent.parent / "stored/version-1", ".", dirs_exist_ok=True)
    for line in (
        "export lora --format hf --to out",
        "eval lora --data chats.jsonl",
        "generate bytes --max-tokens 1",
        "predict classifier --data classes.jsonl",
    ):
        with pytest.warns(UserWarning, match="is unfinished: this is its model at step 3 of 6"):
            command(line)


@pytest.mark.parametrize(
    ("family", "flags", "level"),
    [("llama", "--precision bf16", 0), ("qwen2", "--base-dtype int8", 0.2)],
    ids=["tied zeros", "untied twins"],
)
def test_lora_learns_to_write_a_token_that_its_base_never_learned(command, family, flags, level):
    def forget(weights):
        for table in (x for x in weights.values() if len(x) == 272):
            table[[PAD, ROLE]] = level + 1e-3 * zgrad.randn(2, 32)

    edit_weights(write_model("llama", family, num_hidden_layers=1) / "model.safetensors", forget)
    write_tokenizer("llama", template=ENDED_BY_ROLE)
    write_rows("chats.jsonl", ({"prompt": "?" * n, "completion": "y"} for n in range(1, 15)))
    assert "never learned '<|role|>'" in command(f"{CHATS} --steps 40 {flags}").err
    command("export run --format peft --to adapter")
    command("export run --format hf --to merged")
    expected = behaviour(command, "run")
    assert expected[1] == behaviour(command, "adapter")[1] == behaviour(command, "merged")[1]
    assert command("generate merged --prompt ??? --temperature 0 --max-tokens 4").out == "y\n"
