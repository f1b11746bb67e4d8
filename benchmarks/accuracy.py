"""MiniLM on Debian's `fortunes`: `zgrad finetune` beside the same run in PyTorch."""

import argparse
import csv
import tempfile
from pathlib import Path

import torch
import transformers

from zgrad import cli
from zgrad.formats.run_folder import RunFolder
from zgrad.models import loading, runs
from zgrad.training.batches import Batch, GroupedByLength, in_order_of_length
from zgrad.training.data import prepare
from zgrad.training.engine.optimizers import learning_rate
from zgrad.training.settings import FinetuneDescription
from zgrad.training.tasks.classify import Classify
from zgrad.training.tasks.task import padded

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CATEGORIES = ("computers", "food", "law", "politics", "science", "startrek")
FLAGS = "--epochs 2 --batch-size 16 --max-length 128 --lr 1e-4 --validation-share 0.25"


def write_table(fortunes: Path, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for category in CATEGORIES:
            texts = (fortunes / category).read_text("utf-8", "replace").split("\n%\n")
            writer.writerows([text, category] for text in texts if text.strip("%\n"))


def tensors_of(batch: Batch) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The ids, the labels and the mask. BERT pads with 0."""
    ids = torch.from_dlpack(padded([example.tokens for example in batch], 0))
    return ids, torch.tensor([int(example.targets[0]) for example in batch]), ids != 0


def pytorch_accuracy(folder: RunFolder) -> float:
    """With the run's own batches, schedule and optimizer settings."""
    run, kept = folder.read(None, FinetuneDescription.of), runs.kept_files(folder)
    settings, unloaded = run.training, loading.build(kept)
    task = Classify(unloaded, run.data.tokenizer(kept.folder), run.usage)
    data = prepare.prepare(task, unloaded, [], settings.seed)
    torch.manual_seed(settings.seed)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        MODEL, num_labels=len(CATEGORIES)
    ).train()
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1]},
        {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=settings.weight_decay)
    batches = GroupedByLength(data.training, settings.batch_size, settings.seed)
    epochs = range(settings.steps // len(batches))
    for step, batch in enumerate((b for epoch in epochs for b in batches.epoch(epoch, 0)), 1):
        ids, labels, mask = tensors_of(batch)
        optimizer.zero_grad()
        model(ids, attention_mask=mask, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), settings.max_grad_norm)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(settings, step)
        optimizer.step()

    model.eval()
    right = 0
    with torch.no_grad():
        for batch in in_order_of_length(data.validation, settings.batch_size):
            ids, labels, mask = tensors_of(batch)
            right += (model(ids, attention_mask=mask).logits.argmax(1) == labels).sum().item()
    return right / len(data.validation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fortunes", type=Path, default=Path("/usr/share/games/fortunes"))
    fortunes = parser.parse_args().fortunes
    with tempfile.TemporaryDirectory() as scratch:
        table, folder = Path(scratch, "fortunes.csv"), RunFolder(Path(scratch, "run"))
        write_table(fortunes, table)
        places = ["--model", MODEL, "--data", str(table), "--out", str(folder.path)]
        if status := cli.main(["finetune", *places, *FLAGS.split(), "--eval-every", "1000"]):
            raise SystemExit(status)
        ours = folder.metrics()[-1]["val_accuracy"]
        print(f"Validation accuracy: zgrad {ours:.2%}, PyTorch {pytorch_accuracy(folder):.2%}")


if __name__ == "__main__":
    main()
