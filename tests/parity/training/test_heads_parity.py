"""`classify`, `multilabel`, `regress`, `tag` and `mask`, beside their usual libraries."""

import re

import numpy as np
import peft
import pytest
import scipy.stats
import sentence_transformers
import seqeval.metrics
import sklearn.metrics
import torch
import transformers
from task_data import SAMPLES

import zgrad
from oracles import hub_folder
from tiny_models import write_model
from zgrad.data.layouts import RowReader
from zgrad.data.records import given_records
from zgrad.models import hub, loading
from zgrad.training import finetune, load_run
from zgrad.training.options import PredictOptions
from zgrad.training.tasks import TASKS, metrics

CLASSES = {
    **dict.fromkeys(
        ("classify", "multilabel", "regress"), transformers.AutoModelForSequenceClassification
    ),
    "tag": transformers.AutoModelForTokenClassification,
    "mask": transformers.AutoModelForMaskedLM,
}
TAGGER, RANKER = "dslim/bert-base-NER", "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = [
    "Angela Schwarzkopf of Deutsche Bank flew to New York's U.N. office on 1996-08-22.",
    "Angela Schwarzkopf paid.",
    "Who pays?",
]
TAGS = ["B-PER I-PER O B-ORG I-ORG O O B-LOC I-LOC B-ORG O O O", "B-PER I-LOC O", "O B-MISC"]
ROWS = [
    {
        "text": text,
        "label": "ab"[n % 2],
        "labels": ["a", "b"][:n],
        "tokens": text.split(),
        "tags": tags,
    }
    for n, (text, tags) in enumerate(zip(TEXTS, TAGS, strict=True))
]
PAIRS = [{"text": TEXTS[2], "text_pair": text, "score": n - 0.5} for n, text in enumerate(TEXTS)]


def their_batch(task, tokenizer, config, ours):
    """From the rows, but for the tokens to mask, which are drawn at random."""
    if task == "regress":
        columns = ([row[name] for row in PAIRS] for name in PAIRS[0])
        batch = tokenizer(next(columns), next(columns), padding=True, return_tensors="pt")
        return {**batch, "labels": torch.tensor(next(columns))}
    texts = [row["tokens"] for row in ROWS] if task == "tag" else TEXTS
    batch = tokenizer(texts, is_split_into_words=task == "tag", padding=True, return_tensors="pt")
    labels = torch.full_like(batch["input_ids"], -100)
    for n, (example, tags) in enumerate(zip(ours, TAGS, strict=True)):
        if task == "tag":
            for word, tag in enumerate(tags.split()):
                labels[n, batch.word_to_tokens(n, word).start] = config.label2id[tag]
        elif task == "mask":
            places = np.flatnonzero(example.targets != -100)
            labels[n, places] = batch["input_ids"][n, places]
            batch["input_ids"][n, places] = torch.tensor(example.tokens[places]).long()
    by_row = {"classify": [0, 1, 0], "multilabel": [[0.0, 0], [1, 0], [1, 1]]}
    return {**batch, "labels": torch.tensor(by_row[task]) if task in by_row else labels}


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("classify", "distilbert/distilgpt2"),
        ("multilabel", "sentence-transformers/all-MiniLM-L6-v2"),
        ("regress", RANKER),
        ("tag", TAGGER),
        ("mask", "distilbert/distilbert-base-uncased"),
    ],
)
def test_the_loss_and_gradients_of_a_real_checkpoint(tmp_path, task, name, record_property):
    folder = hub_folder(name)
    if task in ("classify", "multilabel"):  # both sides need the same new head
        head = TASKS[task].head._replace(labels=("a", "b"))
        zgrad.models.save(loading.load_from(hub.locate(folder), head), folder := tmp_path / "new")
        (folder / "modules.json").unlink(missing_ok=True)
    run = load_run(folder)
    ours, model = run._task(PredictOptions()), run._model
    assert type(ours) is TASKS[task]
    rows = PAIRS if task == "regress" else ROWS
    examples = ours.tokenized(given_records(rows, RowReader(ours.layouts, {})))
    batch = [examples[n] for n in range(len(examples))]
    ours.begin(examples)
    (loss := ours.loss(model, batch, ours.weight(batch))).backward()

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    theirs = CLASSES[task].from_pretrained(folder, pad_token_id=tokenizer.pad_token_id)
    (expected := theirs(**their_batch(task, tokenizer, theirs.config, batch)).loss).backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    grads = {name: p.grad.numpy() for name, p in theirs.named_parameters()}
    worst = max(np.abs(p.grad.numpy() - grads[x]).max() for x, p in model.named_parameters())
    worst /= max(np.abs(grad).max() for grad in grads.values())
    record_property("largest difference, over the largest gradient", worst)
    assert worst < 1e-4


def test_a_published_tagger_finds_what_its_pipeline_finds():
    folder = hub_folder(TAGGER)
    pipeline = transformers.pipeline("ner", str(folder), aggregation_strategy="first")
    for row, expected in zip(load_run(folder).predict(TEXTS), pipeline(TEXTS), strict=True):
        assert row["entities"] == [
            {"start": x["start"], "end": x["end"], "label": x["entity_group"]}
            | {"score": pytest.approx(x["score"], abs=1e-4)}
            for x in expected
        ]


@pytest.mark.parametrize(
    ("task", "family"),
    [
        *(("classify", family) for family in ("llama", "gpt2")),
        ("multilabel", "distilbert"),
        *(("regress", family) for family in ("roberta", "qwen3")),
        *(("tag", family) for family in ("bert", "llama", "gpt2")),
        *(("mask", family) for family in ("bert", "roberta", "distilbert")),
    ],
)
def test_exports_load_with_the_same_outputs(tmp_path, capsys, task, family):
    """GPT-2 has no padding token, which transformers needs for a batch."""
    base = write_model(
        tmp_path / "base", family, **{"pad_token_id": None} if family == "gpt2" else {}
    )
    run = finetune(base, SAMPLES[task].rows, tmp_path / "run", steps=2, lora_rank=2, lr=0.02)
    whole, adapter = (run.export(format, tmp_path / format) for format in ("hf", "peft"))
    advice = re.search("load the base with (.*)", capsys.readouterr().err)
    merged, found = CLASSES[task].from_pretrained(whole, output_loading_info=True)
    assert not any(found.values())
    unmerged = CLASSES[task].from_pretrained(base, **eval(f"dict({advice[1]})") if advice else {})
    tokenizer = transformers.AutoTokenizer.from_pretrained(whole)
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    for theirs in (merged, peft.PeftModel.from_pretrained(unmerged, adapter)):
        for text, logits in zip(TEXTS, theirs(**batch).logits.detach().numpy(), strict=True):
            ids = zgrad.tensor([run._tokenizer.framed([run._tokenizer.encode(text)])[0]])
            ours = run._model(ids).logits[0].detach().numpy()
            np.testing.assert_allclose(logits[: len(ours)], ours, atol=1e-4)


def test_sentence_transformers_scores_pairs_with_an_export(tmp_path):
    run = finetune(write_model(tmp_path / "base", "bert"), PAIRS, tmp_path / "run", steps=2)
    theirs = sentence_transformers.CrossEncoder(str(run.export("hf", tmp_path / "hf")))
    expected = theirs.predict([(row["text"], row["text_pair"]) for row in PAIRS])
    assert [row["score"] for row in run.predict(PAIRS)] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("classes", [2, 4])
def test_metrics_agree_with_scikit_learn(classes):
    """The scores have ties."""
    draw, theirs = np.random.default_rng(classes), sklearn.metrics
    truth, labels = draw.integers(classes, size=200), "abcd"[:classes]
    flags = np.eye(classes, dtype=bool)[truth]
    chances = metrics.softmax(draw.integers(3, size=flags.shape) + flags)
    ranked = (truth, chances[:, 1]) if classes == 2 else (flags, chances)
    many, guessed = draw.random(flags.shape) < chances, chances > 0.3
    numbers, guess = truth * 1.5, chances @ np.arange(classes)
    pairs = {
        "accuracy": theirs.accuracy_score(truth, chances.argmax(1)),
        "f1": theirs.f1_score(truth, chances.argmax(1), average="macro"),
        "auc": theirs.roc_auc_score(*ranked),
        "average_precision": theirs.average_precision_score(*ranked),
    }
    micro = theirs.precision_recall_fscore_support(many, guessed, average="micro")
    errors = {
        "rmse": theirs.root_mean_squared_error(numbers, guess),
        "r2": theirs.r2_score(numbers, guess),
        "spearman": scipy.stats.spearmanr(numbers, guess).statistic,
    }
    for ours, expected in (
        (metrics.classification(truth, chances, labels), pairs),
        (
            metrics.multilabel(many, guessed, labels),
            dict(zip(("precision", "recall", "f1"), micro[:3], strict=True)),
        ),
        (metrics.regression(numbers, guess), errors),
    ):
        assert {name: ours[name] for name in expected} == pytest.approx(expected, abs=1e-12)


def test_entities_agree_with_seqeval():
    tags = ["O", *(f"{place}-{kind}" for place in "BIES" for kind in ("PER", "US-STATE"))]
    for row in np.random.default_rng(0).choice(tags, (300, 8)).tolist():
        expected = seqeval.metrics.sequence_labeling.get_entities(row)
        assert metrics.entities(row) == [(kind, first, last + 1) for kind, first, last in expected]


def test_a_taggers_f1_agrees_with_seqeval(tmp_path):
    rows = SAMPLES["tag"].rows
    run = finetune(
        write_model(tmp_path / "base", "bert"), rows, tmp_path / "run", steps=12, lr=0.01
    )
    theirs, guesses = CLASSES["tag"].from_pretrained(whole := run.export("hf", tmp_path / "hf")), []
    tokenizer = transformers.AutoTokenizer.from_pretrained(whole)
    for words in (row["tokens"] for row in rows):
        spaced = [words[0], *(f" {word}" for word in words[1:])]
        batch = tokenizer(spaced, is_split_into_words=True, return_tensors="pt")
        best = theirs(**batch).logits[0].argmax(1).tolist()
        firsts = (batch.word_to_tokens(word).start for word in range(len(words)))
        guesses.append([theirs.config.id2label[best[first]] for first in firsts])
    expected = seqeval.metrics.f1_score([row["tags"] for row in rows], guesses)
    assert 0 < expected < 1
    assert run.evaluate(rows)["f1"] == pytest.approx(expected)
