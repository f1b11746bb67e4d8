"""The files that the code in the manual and in docstrings finds in its folder.

They are synthetic data under the names in `TABLES` and a few others, and a tiny random model under
each hub name in `MODELS`.
"""

import csv
import shutil
from pathlib import Path

from helpers import FOX
from tiny_models import write_model, write_rows

ROOT = Path(__file__).parents[1]
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "llama",
    "sentence-transformers/all-MiniLM-L6-v2": "bert",
    "bert-base-uncased": "bert",
}
TABLES = ("claims.csv", "march.csv", "april.csv")


def write_inputs(folder):
    for name, family in MODELS.items():
        write_model(folder / name, family, max_position_embeddings=256)
    (folder / "examples").mkdir()
    for name in ("helpdesk.jsonl", "preferences.jsonl"):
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
