"""The task `embed`. tests/parity compares it with sentence-transformers."""

import json
from pathlib import Path

import numpy as np
import pytest
from first_step import assert_same_gradients, first_step

import zgrad
from helpers import assert_close, metrics
from launching import run_ranks
from tiny_models import edit_json, write_model, write_rows
from zgrad.training.tasks import embed

ROWS = [{"anchor": f"{n}? {'ab' * n}", "positive": f"{n} answer{'s' * (9 - n)}"} for n in range(9)]
OTHER = {"anchor": "held", "positive": "out"}
NO_DROPOUT = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


@pytest.fixture(autouse=True)
def _model(command):
    write_model("bert", "bert", **NO_DROPOUT)


def add_modules(folder, *more, **pooling):
    """As sentence-transformers saves them. Each of `more` is a class and its config."""
    modules = [("Transformer", None), ("Pooling", pooling), *more]
    listed = []
    for number, (kind, config) in enumerate(modules):
        path = f"{number}_{kind}" if number else ""
        listed.append({"path": path, "type": f"sentence_transformers.models.{kind}"})
        if config is not None:
            Path(folder, path).mkdir()
            Path(folder, path, "config.json").write_text(json.dumps(config))
        if kind == "Dense":
            sizes = config["out_features"], config["in_features"]
            weights = {
                "linear.weight": zgrad.randn(sizes) / 5,
                "linear.bias": zgrad.randn(sizes[0]),
            }
            zgrad.save(weights, Path(folder, path, "model.safetensors"))
    Path(folder, "modules.json").write_text(json.dumps(listed))


def embeddings(model, texts, **options):
    found = zgrad.training.load_run(model).predict(list(texts), **options)
    return np.array([row["embedding"] for row in found])


def test_duplicates_are_no_negatives():
    add_modules("bert", ("Normalize", None))
    rows = [
        {"anchor": "a", "positive": "x", "negative": "y"},  # y is right for a, says the next row
        {"anchor": "a", "positive": "y", "negative": ["z", "x"]},
        {"anchor": "b", "positive": "x", "negative_1": "a", "negative_2": "z"},
        {"anchor": "z", "positive": "z"},
    ]
    among = [("a", "xz"), ("a", "yz"), ("b", "xyza"), ("z", "zxya")]  # the positive comes first
    vectors = dict(zip("abxyz", embeddings("bert", "abxyz"), strict=True))
    logits = [20 * np.array([vectors[a] @ vectors[x] for x in texts]) for a, texts in among]
    loss = np.mean([np.logaddexp.reduce(row) - row[0] for row in logits])
    places = np.array([(row >= row[0]).sum() for row in logits])
    assert first_step("bert", rows, OTHER)[0] == pytest.approx(loss, abs=1e-4)
    expected = {"loss": loss, "recall_at_1": np.mean(places == 1), "mrr": np.mean(1 / places)}
    for batch_size in (1, 8):
        scores = zgrad.training.load_run("bert").evaluate(rows, batch_size=batch_size)
        assert scores == pytest.approx(expected | {"rows": 4, "candidates": 4}, abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_parts_and_accumulation_change_no_gradient(monkeypatch, family):
    model = "bert" if family == "bert" else write_model(family, family)
    loss, gradients, _ = first_step(model, ROWS, OTHER, full=True)
    accumulated = first_step(model, ROWS, OTHER, full=True, batch_size=3, accumulate=3)
    monkeypatch.setattr(embed, "PART_TOKENS", 40)
    monkeypatch.setattr(embed, "CHUNK_SIMILARITIES", 20)
    for other in (accumulated, first_step(model, ROWS, OTHER, full=True)):
        assert other[0] == pytest.approx(loss, abs=1e-5)
        assert_same_gradients(other[1], gradients)


@pytest.mark.parametrize("options", [{}, {"checkpoint_activations": True}])
def test_a_part_is_computed_again_with_the_same_dropout(monkeypatch, options):
    write_model("noisy", "bert", hidden_dropout_prob=0.3)
    monkeypatch.setattr(embed, "PART_TOKENS", 60)
    seen, packed = {}, embed.Embedder._packed

    def noted(model, rows, *args):
        found = packed(model, rows, *args)
        seen.setdefault(b"".join(map(bytes, rows)), []).append(found.tolist())
        assert sum(map(len, rows[:-1])) < 60
        return found

    monkeypatch.setattr(embed.Embedder, "_packed", noted)
    first_step("noisy", ROWS, OTHER, **options)
    twice = [found for found in seen.values() if len(found) > 1]
    assert len(twice) > 1
    assert all(first == second for first, second in twice)


@pytest.mark.heavy
def test_the_negatives_span_the_ranks(command):
    write_rows("pairs.jsonl", [*ROWS, *({"anchor": c, "positive": "same"} for c in "uvwxyz")])
    line = "finetune --model bert --data pairs.jsonl --batch-size 11 --steps 3 --eval-every 1"
    command(f"{line} --validation-share 0.2 --out one")
    done = run_ranks(3, "-m", "zgrad", *f"{line} --validation-share 0.2 --out three".split())
    assert done.returncode == 0, done.stderr
    keys = "loss", "val_loss", "val_mrr"
    for ours, wanted in zip(metrics("three", *keys), metrics("one", *keys), strict=True):
        assert ours == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("format", ["hf", "peft"])
def test_a_run_and_its_export_keep_the_folders_recipe(format):
    dense = "Dense", {"in_features": 64, "out_features": 6}
    add_modules("bert", dense, ("Normalize", None), pooling_mode=["max", "cls"])
    settings = {"prompts": {"query": "q: ", "passage": "p: "}}
    Path("bert/config_sentence_transformers.json").write_text(json.dumps(settings))
    Path("bert/sentence_bert_config.json").write_text('{"max_seq_length": 12}')
    texts = ["short", "a text of more than twelve tokens", "a text of more than two"]
    before = embeddings("bert", texts)
    assert_close(embeddings("bert", ["x"], prompt_name="document"), embeddings("bert", ["p: x"]))

    options = {"lora_rank": 2} if format == "peft" else {}
    run = zgrad.training.finetune("bert", ROWS, "run", steps=2, lr=0.01, **options)
    after = embeddings("run", texts)
    assert after.shape == (3, 6)
    assert_close(np.linalg.norm(after, axis=1), np.ones(3))
    assert_close(after[1], after[2])
    assert abs(after - before).max() > 0.01
    assert_close(embeddings(run.export(format, "export"), texts), after)
    ids = zgrad.tensor([[1, 7, 8, 2]])
    assert_close(zgrad.models.load("export")(ids).embedding, run.load()(ids).embedding)


@pytest.mark.parametrize("mode", ["cls", "max", "mean", "weightedmean", "lasttoken"])
@pytest.mark.parametrize("family", ["roberta", "llama"])
def test_packed_rows_give_what_padded_ones_do(family, mode):
    add_modules(write_model(family, family), pooling_mode=mode, include_prompt=False)
    model, rows = zgrad.training.load_run(family).load(), [[1, 5, 6, 7, 2], [1, 5, 9, 2]]
    ids = zgrad.tensor([rows[0], [*rows[1], 0]])
    assert_close(model._packed(rows, [2, 2]), model(ids, ids != 0, prompt_length=2).embedding)


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling_mode"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", {"activation_function": "mine.Swish"}, "mine.Swish"),
        ("2_Dense/config.json", {"in_features": 8}, "takes 8 numbers"),
        ("sentence_bert_config.json", {"query_length": 8}, "query_length"),
        ("config_sentence_transformers.json", {"similarity_fn_name": "manhattan"}, "manhattan"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("modules.json", "LayerNorm", "module 2 in modules.json is LayerNorm"),
    ],
)
def test_what_zgrad_cannot_follow_is_refused_by_name(command, file, change, named):
    add_modules("bert", ("Dense", {"in_features": 32, "out_features": 4}))
    path = Path("bert", file)
    if isinstance(change, str):
        path.write_text(path.read_text().replace("models.Dense", f"models.{change}"))
    else:
        path.exists() or path.write_text("{}")
        edit_json(path, **change)
    write_rows("pairs.jsonl", ROWS)
    assert named in command("finetune --model bert --data pairs.jsonl", status=2).err


def test_pairs_that_have_labels_are_not_all_taken_for_positives(command):
    write_rows("pairs.jsonl", [row | {"label": n % 2} for n, row in enumerate(ROWS)])
    assert "--ignore label" in command("finetune --model bert --data pairs.jsonl", status=2).err


def test_a_run_that_has_no_negatives_is_refused(command):
    write_rows("pairs.jsonl", ROWS)
    said = command("finetune --model bert --data pairs.jsonl --batch-size 1", status=2).err
    assert "no negatives" in said


def test_only_some_rows_need_a_negative(command):
    write_rows("pairs.jsonl", [*ROWS, OTHER | {"negative": "in"}])
    command("finetune --model bert --data pairs.jsonl --steps 1 --out run")
    command("finetune --resume --out run --scale 20")
    assert zgrad.training.load_run("run").evaluate(ROWS)["candidates"] == len(ROWS)
