"""Sort pictures of clothes into ten kinds with a small convolutional network.

The data is Zalando's Fashion-MNIST: `apt install dataset-fashion-mnist` on Debian or Ubuntu, or
give --data a folder with its four .gz files.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from offload_share import MODES, reported_offload

import zgrad
from zgrad import nn
from zgrad.nn import functional as F

BATCH = 64


def read_idx(path: Path, count: int | None) -> zgrad.Tensor:
    """The first `count` items of an IDX file of bytes. Its header ends with the sizes."""
    raw = gzip.decompress(path.read_bytes())
    sizes = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
    values = np.frombuffer(raw, np.uint8, offset=4 + sizes.nbytes).reshape(sizes)
    return zgrad.tensor(values[:count])


def read_split(folder: Path, split: str, count: int | None) -> tuple[zgrad.Tensor, zgrad.Tensor]:
    """Pictures (count, 1, 28, 28) between 0 and 1, and their labels."""
    pictures = read_idx(folder / f"{split}-images-idx3-ubyte.gz", count)
    labels = read_idx(folder / f"{split}-labels-idx1-ubyte.gz", count)
    return pictures.unsqueeze(1) / 255, labels.long()


def stage(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.MaxPool2d(2),
        nn.ReLU(),
    )


def network() -> nn.Module:
    head = nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10)
    return nn.Sequential(stage(1, 32), stage(32, 64), *head)


def accuracy(model: nn.Module, pictures: zgrad.Tensor, labels: zgrad.Tensor) -> float:
    model.eval()
    with zgrad.no_grad():
        guesses = zgrad.cat([model(part).argmax(1) for part in pictures.split(4 * BATCH)])
    return (guesses == labels).float().mean().item()


def train(options: argparse.Namespace) -> None:
    pictures, labels = read_split(options.data, "train", options.size)
    test = read_split(options.data, "t10k", options.size)
    model = network()
    optimizer = zgrad.optim.AdamW(model.parameters())
    steps = options.epochs * -(-len(labels) // BATCH)
    schedule = zgrad.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)

    for epoch in range(1, options.epochs + 1):
        model.train()
        total = 0.0
        for batch in zgrad.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(pictures[batch]), labels[batch])
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item() * len(batch)
        score = accuracy(model, *test)
        print(
            f"epoch {epoch}: loss {total / len(labels):.3f}, test accuracy {score:.1%}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--size", type=int, help="use only this many pictures of each split")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--nnpa", default="auto", choices=MODES)
    options = parser.parse_args()
    if options.epochs < 1 or (options.size is not None and options.size < 1):
        parser.error("--size and --epochs must be positive")

    zgrad.manual_seed(0)
    try:
        with reported_offload(options.nnpa):
            train(options)
    except FileNotFoundError as error:
        parser.error(f"there is no {error.filename}; install dataset-fashion-mnist, or give --data")


if __name__ == "__main__":
    main()
