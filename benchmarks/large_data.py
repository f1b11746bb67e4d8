"""The time and the memory that synthetic data takes to prepare, at some size and at ten times that.

Each figure is a new process's, from its start until it has its first batch: reading, splitting,
tokenizing, fingerprinting and shuffling. A step of training costs the same at any size.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.timing import describe_host

WORDS = [f"{a}{b}{c}" for a in ("pay", "job", "disk", "tape") for b in "aeiou" for c in "lmnrst"]
# Each case's command, its file, and how much of that is ten times the usual.
CASES = {
    "bytes": ("train", "data.txt", 200, "MB"),
    "csv": ("finetune", "data.csv", 1_000_000, "rows"),
    "jsonl": ("finetune", "data.jsonl", 1_000_000, "rows"),
    "json": ("finetune", "data.json", 1_000_000, "rows"),
    "text": ("finetune", "data.txt", 200, "MB"),
}


def write_data(path: Path, amount: float) -> None:
    draw = random.Random(0)
    texts = [" ".join(draw.choices(WORDS, k=draw.randint(4, 16))) for _ in range(1000)]
    rows = [{"text": text, "label": draw.choice("abc")} for text in texts]
    opening, lines, closing = {
        ".txt": ("", texts, ""),
        ".csv": ("text,label\n", [",".join(row.values()) for row in rows], ""),
        ".jsonl": ("", map(json.dumps, rows), ""),
        ".json": ("[", [f"{json.dumps(row)}," for row in rows], f"{json.dumps(rows[0])}]"),
    }[path.suffix]
    block = "".join(f"{line}\n" for line in lines)
    count = amount * 1e6 / len(block) if path.suffix == ".txt" else amount / len(rows)
    with path.open("w") as file:
        file.writelines([opening, *[block] * max(1, round(count)), closing])


def write_model(folder: Path, model_type: str) -> None:
    """A config and a tokenizer of whole words. Preparing data needs no weights."""
    import tokenizers

    vocabulary = {word: number for number, word in enumerate(["?", *WORDS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    sizes = dict.fromkeys(("vocab_size", "hidden_size", "intermediate_size"), 128)
    shape = {"num_hidden_layers": 1, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps({"model_type": model_type, **sizes, **shape}))


def prepare(command: str, path: Path) -> None:
    from zgrad.models import hub, loading
    from zgrad.training.batches import GroupedByLength, ShuffledWindows
    from zgrad.training.data import prepare
    from zgrad.training.data.corpus import Corpus, read_texts
    from zgrad.training.settings import DataSettings, Usage
    from zgrad.training.tasks import TASKS, usual_task

    if command == "train":
        batches = ShuffledWindows(Corpus(read_texts(path, None)).training, 128, 16, seed=0)
    else:
        write_model(path.parent, "llama" if path.suffix == ".txt" else "bert")
        model = loading.build(hub.locate(path.parent))
        choices = DataSettings(files=[str(path)], date="2000-01-01", strict=True)
        usage = Usage(data=choices, max_length=128, is_chat=False)
        task = TASKS[usual_task(model._head)](model, choices.tokenizer(path.parent), usage)
        data = prepare.prepare(task, model, [], seed=0)
        data.sha256()
        batches = GroupedByLength(data.training, 16, seed=0)
    next(batches.epoch(0, 0))


def measure(case: str, amount: float) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MB."""
    command, name, *_ = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        write_data(path := Path(folder, name), amount)
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, __file__, "--prepare", command, path])
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"preparing {case} failed")
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["bytes", "csv", "text"])
    parser.add_argument("--scale", type=float, default=1, help="of every size (default 1)")
    parser.add_argument("--prepare", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.prepare:
        prepare(options.prepare[0], Path(options.prepare[1]))
        return

    print("| Data | A tenth | All | Ratio | Peak memory of a tenth | Of all |")
    print("|---|---|---|---|---|---|")
    for case in options.cases:
        command, name, amount, unit = CASES[case]
        amount *= options.scale
        (short, small), (long, large) = measure(case, amount / 10), measure(case, amount)
        print(
            f"| `{command}`, {amount:,.0f} {unit} of {Path(name).suffix} | {short:.1f} s |"
            f" {long:.1f} s | {long / short:.1f} | {small:.0f} MB | {large:.0f} MB |",
            flush=True,
        )
    # Only now, since a child's peak starts from its parent's.
    print(f"\nSynthetic data; {describe_host()}")


if __name__ == "__main__":
    main()
