"""For each task, a few synthetic rows that a tiny model can learn from."""

import itertools
from typing import NamedTuple

NAMES, PLACES = ("Ann Lee", "Bob", "Cy Poe", "Di"), ("Oslo", "New York", "Rome")
TOPICS = ("law", "work", "tax")


def tagged(name, place, number):
    words = [(word, "I-PER" if n else "B-PER") for n, word in enumerate(name.split())]
    words += [("paid", "O"), (f"AC-{number}", "B-ACCOUNT"), ("in", "O")]
    words += [(word, "I-LOC" if n else "B-LOC") for n, word in enumerate(place.split())]
    tokens, tags = zip(*words, (".", "O"), strict=True)
    return {"tokens": list(tokens), "tags": list(tags)}


def topical(number):
    topics = [topic for bit, topic in enumerate(TOPICS) if number >> bit & 1]
    return {"text": f"{number}: {' and '.join(topics)}", "labels": topics}


class Sample(NamedTuple):
    rows: list[dict]
    families: tuple[str, ...] = ("bert", "llama")  # the first is the usual kind for the task
    metrics: tuple[str, ...] = ()  # in metrics.jsonl, beside the loss
    predicted: str | None = None  # a field of what `predict` gives


SAMPLES = {
    "generate": Sample(
        [{"prompt": "?" * n, "completion": "ok" * (1 + n % 3)} for n in range(1, 25)], ("llama",)
    ),
    "classify": Sample(
        [{"text": "ab"[n % 2] * n, "label": "ab"[n % 2]} for n in range(1, 25)],
        metrics=("accuracy", "f1", "auc", "average_precision"),
        predicted="label",
    ),
    "multilabel": Sample(list(map(topical, range(24))), metrics=("f1",), predicted="labels"),
    "regress": Sample(
        [{"text": "+" * n, "text_pair": "-" * (24 - n), "score": n / 4} for n in range(1, 24)],
        metrics=("rmse", "spearman"),
        predicted="score",
    ),
    "tag": Sample(
        [tagged(*row) for row in itertools.product(NAMES, PLACES, (7, 1234))],
        metrics=("f1",),
        predicted="entities",
    ),
    "embed": Sample(
        [{"anchor": f"claim {n}?", "positive": f"{n} is paid" + "!" * (n % 3)} for n in range(24)],
        ("bert",),
        ("recall_at_1", "mrr"),
        "embedding",
    ),
    "dpo": Sample(
        [
            {"prompt": "?" * n, "chosen": "yes", "rejected": "no" * (1 + n % 3)}
            for n in range(1, 25)
        ],
        ("llama",),
        ("accuracy",),
    ),
    "mask": Sample(
        [{"text": f"claim {n} is paid" + " in full" * (n % 3)} for n in range(24)],
        ("bert",),
        ("accuracy",),
    ),
}
