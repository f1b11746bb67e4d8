"""The files that the code in the manual and in docstrings finds in its folder.

They are synthetic data under the names in `TABLES` and a few others, and a tiny random model under
each hub name in `MODELS`.
"""

import csv
import shutil
from pathlib import Path

from task_data import SAMPLES

from helpers import FOX
from tiny_models import write_model, write_rows
from zgrad.models import hub, loading, save
from zgrad.models.heads import SEQUENCE_CLASSIFICATION, TOKEN_CLASSIFICATION, HeadConfig

ROOT = Path(__file__).parents[2]
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "llama",
    "sentence-transformers/all-MiniLM-L6-v2": "bert",
    "bert-base-uncased": "bert",
}
WITH_HEADS = {
    "dslim/bert-base-NER": HeadConfig(TOKEN_CLASSIFICATION, ("O", "B-PER", "I-PER")),
    "cross-encoder/ms-marco-MiniLM-L6-v2": HeadConfig(SEQUENCE_CLASSIFICATION, ("LABEL_0",)),
}
TABLES = ("claims.csv", "march.csv", "april.csv")


def _write_rows_of_tasks(folder):
    write_rows(folder / "matches.jsonl", SAMPLES["regress"].rows)
    topics = (f"{row['text']},{';'.join(row['labels'])}" for row in SAMPLES["multilabel"].rows)
    sentences = (zip(*row.values(), strict=True) for row in SAMPLES["tag"].rows)
    files = {
        "topics.csv": ["text,labels", *topics],
        "costs.csv": ["description,amount", *(f"claim {n},{n * 12.5}" for n in range(20))],
        "payments.conll": [" ".join(word) for words in sentences for word in (*words, ())],
    }
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines))


def write_inputs(folder):
    for name, family in MODELS.items():
        write_model(folder / name, family, max_position_embeddings=256)
    for name, head in WITH_HEADS.items():
        save(loading.load_from(hub.locate(folder / "bert-base-uncased"), head), folder / name)
    _write_rows_of_tasks(folder)
    (folder / "examples").mkdir()
    for name in ("helpdesk.jsonl", "preferences.jsonl", "claims.cpy", "claims.dat"):
        shutil.copy(ROOT / "examples" / name, folder / "examples")
    for name in ("notes.txt", "more.txt"):
        (folder / name).write_text(FOX * 20)
    write_rows(folder / "test.jsonl", [{"prompt": "Who jumps?", "completion": FOX}])

    rows = [(f"claim {number}", ("paid", "refused")[number % 2]) for number in range(20)]
    tables = [(name, "ascii", ("description", "outcome")) for name in TABLES]
    for name, encoding, header in [*tables, ("mainframe.csv", "cp037", ("text", "label"))]:
        # Code pages 037 and 1047 agree on these characters.
        with open(folder / name, "w", encoding=encoding) as file:
            csv.writer(file, lineterminator="\n").writerows([header, *rows])
