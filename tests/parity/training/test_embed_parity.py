"""The task `embed`, beside sentence-transformers and scikit-learn."""

import json

import numpy as np
import pytest
import torch
from first_step import assert_same_gradients, first_step
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from sklearn.metrics import label_ranking_average_precision_score, top_k_accuracy_score

import zgrad
from helpers import assert_close
from oracles import hub_folder
from tiny_models import write_model

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROWS = [
    {"anchor": anchor, "positive": positive, "negative": negative}
    for anchor, positive, negative in [
        ("My card is GONE", "How to block it", "Card designs"),
        ("Where is my salary?", "Late credits", "Where our branches are"),
        ("Größe? 東京", "Fees abroad", "Yes."),
        ("The app hangs " * 5, "Reinstall, and sign in again", "Our app has won a prize"),
    ]
]
OTHER = {"anchor": "held", "positive": "out"}
TEXTS = [text for row in ROWS for text in row.values()]


def compare_first_step(name, theirs, prompts=(None, None, None), **options):
    loss, gradients, _ = first_step(name, ROWS, OTHER, lambda model: model.eval(), **options)
    columns = zip(ROWS[0], prompts, strict=True)
    features = [theirs.preprocess([row[x] for row in ROWS], prompt=prompt) for x, prompt in columns]
    expected = MultipleNegativesRankingLoss(theirs.eval())(features, None)
    expected.backward()
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    owners = {"": theirs[0].model}
    dense = (module.linear for module in theirs if isinstance(module, modules.Dense))
    owners |= {f"dense_modules.{number}.": layer for number, layer in enumerate(dense)}
    wanted = {
        prefix + key: p.grad.numpy()
        for prefix, owner in owners.items()
        for key, p in owner.named_parameters()
        if p.grad is not None
    }
    return assert_same_gradients(gradients, wanted)


def predicted(run, **options):
    return np.array([row["embedding"] for row in run.predict(TEXTS, **options)])


def test_a_published_model(tmp_path, record_property):
    hub_folder(MINILM)
    theirs, ours = SentenceTransformer(MINILM), zgrad.training.load_run(MINILM)
    long = ["word " * 300 + "end"]
    assert_close([ours.predict(long)[0]["embedding"]], theirs.encode(long))
    record_property("gradient", compare_first_step(MINILM, theirs))

    candidates = [row[name] for name in ("positive", "negative") for row in ROWS]
    similar = theirs.encode([row["anchor"] for row in ROWS]) @ theirs.encode(candidates).T
    scores, truth = ours.evaluate(ROWS), np.eye(*similar.shape)
    assert 0 < scores["mrr"] < 1
    assert scores["mrr"] == pytest.approx(label_ranking_average_precision_score(truth, similar))
    assert scores["recall_at_1"] == top_k_accuracy_score(range(4), similar, k=1, labels=range(8))

    run = zgrad.training.finetune(MINILM, [*ROWS, OTHER], tmp_path / "run", steps=1, lr=1e-3)
    exported = SentenceTransformer(str(run.export("hf", tmp_path / "export")))
    assert_close(predicted(run), exported.encode(TEXTS))
    assert abs(predicted(run) - theirs.encode(TEXTS)).max() > 1e-3


@pytest.mark.parametrize(
    ("family", "pooling", "include_prompt", "format"),
    [
        ("bert", ("max", "cls", "mean_sqrt_len_tokens"), False, "peft"),
        ("roberta", "cls", True, "hf"),
        ("distilbert", ("mean", "weightedmean"), False, "hf"),
        ("qwen3", "lasttoken", True, "peft"),
        ("gpt2", "weightedmean", False, "hf"),
    ],
)
def test_every_module(tmp_path, family, pooling, include_prompt, format):
    base = write_model(tmp_path / "base", family)
    settings = json.loads((base / "tokenizer_config.json").read_text()) | {"chat_template": None}
    (base / "tokenizer_config.json").write_text(json.dumps(settings))
    torch.manual_seed(0)
    pool = modules.Pooling(32, pooling, include_prompt)
    parts = [
        modules.Transformer(str(base), max_seq_length=30),
        pool,
        modules.Dense(pool.get_embedding_dimension(), 12),
        modules.Normalize(),
        modules.Dense(12, 10, bias=False, activation_function=torch.nn.Identity()),
    ]
    prompts, folder = {"query": "Ask: ", "document": "Doc ", "other": "x"}, str(tmp_path / "saved")
    SentenceTransformer(modules=parts, prompts=prompts, default_prompt_name="other").save(
        folder, create_model_card=False
    )
    theirs = SentenceTransformer(folder)
    assert_close(predicted(zgrad.training.load_run(folder)), theirs.encode(TEXTS))
    compare_first_step(folder, theirs, ("Ask: ", "Doc ", "Doc "), full=True)

    options = {"lora_rank": 2} if format == "peft" else {"full": True}
    run = zgrad.training.finetune(
        folder, [*ROWS, OTHER], tmp_path / "run", steps=2, lr=0.01, max_length=20, **options
    )
    exported = SentenceTransformer(str(run.export(format, tmp_path / "export")))
    assert_close(predicted(run), exported.encode(TEXTS))
    assert_close(predicted(run, prompt_name="query"), exported.encode_query(TEXTS))
    assert_close(predicted(run, prompt_name="document"), exported.encode_document(TEXTS))


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_a_model_with_no_modules(tmp_path, family):
    named = {"bert": "BertForMaskedLM", "llama": "LlamaForCausalLM"}[family]
    base = write_model(tmp_path / "base", family)
    config = json.loads((base / "config.json").read_text()) | {"architectures": [named]}
    (base / "config.json").write_text(json.dumps(config))
    run = zgrad.training.finetune(base, [*ROWS, OTHER], tmp_path / "run", steps=1)
    exported = SentenceTransformer(str(run.export("hf", tmp_path / "export")))
    assert exported[1].pooling_mode == SentenceTransformer(str(base))[1].pooling_mode
    assert_close(predicted(run), exported.encode(TEXTS))
