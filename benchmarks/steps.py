"""Whole training steps (forward, backward, AdamW) beside eager PyTorch."""

import argparse
import functools
import importlib
import itertools
import json
import math
import resource
import subprocess
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from timing import describe_host, median_seconds

DECODER, ENCODER = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"


class Job(NamedTuple):
    model: Any
    loss: Callable[[], Any]
    comparable_steps: int = 3  # before each side's own random numbers set the losses apart


def from_scratch(
    fw: Any, random: np.random.Generator, model: Any, inputs: np.ndarray, classes: np.ndarray
) -> Job:
    for parameter in model.parameters():
        values = random.standard_normal(parameter.shape) / math.sqrt(
            math.prod(parameter.shape[1:] or parameter.shape)
        )
        parameter.data.copy_(fw.from_numpy(values))
    x, y = fw.from_numpy(inputs), fw.from_numpy(classes)
    return Job(model, lambda: fw.nn.functional.cross_entropy(model(x), y))


def classifier(fw: Any, random: np.random.Generator) -> Job:
    """So small that the cost of each op decides."""
    nn = fw.nn
    layers = nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 10)
    features = random.standard_normal((64, 64), np.float32)
    return from_scratch(fw, random, nn.Sequential(*layers), features, random.integers(10, size=64))


def lstm(fw: Any, random: np.random.Generator) -> Job:
    """Two layers of 200, on 128 sequences of seven steps."""

    class Scorer(fw.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.rnn, self.head = fw.nn.LSTM(220, 200, 2), fw.nn.Linear(200, 2)

        def forward(self, x: Any) -> Any:
            return self.head(self.rnn(x)[0][-1])

    steps = random.standard_normal((7, 128, 220), np.float32)
    return from_scratch(fw, random, Scorer(), steps, random.integers(2, size=128))


def cnn(fw: Any, random: np.random.Generator) -> Job:
    """Three stages of convolution, batch norm, ReLU and pooling, on 64 images of 32 x 32."""
    nn, layers = fw.nn, []
    for inputs, outputs in itertools.pairwise((3, 64, 128, 256)):
        layers += nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)
        layers += nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(256 * 16, 10))
    images = random.standard_normal((64, 3, 32, 32), np.float32)
    return from_scratch(fw, random, model, images, random.integers(10, size=64))


def decoder(fw: Any, random: np.random.Generator) -> Job:
    """Four Llama blocks of width 256, on 8 x 256 tokens, without zgrad's own fused layers."""
    nn, functional = fw.nn, fw.nn.functional
    vocabulary, width, hidden, head, length = 4096, 256, 704, 64, 256
    angles = fw.outer(fw.arange(length), 1e4 ** (-fw.arange(0, head, 2) / head))
    cos, sin = angles.cos(), angles.sin()

    def turn(x: Any) -> Any:
        first, second = x.chunk(2, -1)
        return fw.cat([first * cos - second * sin, second * cos + first * sin], -1)

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norms = nn.ModuleList(nn.RMSNorm(width) for _ in range(2))
            self.qkv = nn.ModuleList(nn.Linear(width, width // n, False) for n in (1, 2, 2))
            self.out, self.down = nn.Linear(width, width, False), nn.Linear(hidden, width, False)
            self.gate, self.up = nn.Linear(width, hidden, False), nn.Linear(width, hidden, False)

        def forward(self, x: Any) -> Any:
            h = self.norms[0](x)
            q, k, v = (layer(h).unflatten(-1, (-1, head)).transpose(1, 2) for layer in self.qkv)
            h = functional.scaled_dot_product_attention(
                turn(q), turn(k), v, is_causal=True, enable_gqa=True
            )
            x = x + self.out(h.transpose(1, 2).flatten(2))
            h = self.norms[1](x)
            return x + self.down(functional.silu(self.gate(h)) * self.up(h))

    ends = nn.RMSNorm(width), nn.Linear(width, vocabulary, False), nn.Flatten(0, 1)
    model = nn.Sequential(nn.Embedding(vocabulary, width), *(Block() for _ in range(4)), *ends)
    tokens = random.integers(vocabulary, size=(8, length + 1))
    return from_scratch(fw, random, model, tokens[:, :-1].copy(), tokens[:, 1:].ravel())


def encoder(fw: Any, random: np.random.Generator) -> Job:
    """MiniLM-L6 as a classifier, with dropout, on 16 x 128 tokens."""
    if fw.__name__ == "torch":
        from transformers import AutoModelForSequenceClassification

        model = AutoModelForSequenceClassification.from_pretrained(ENCODER, num_labels=2)
    else:
        model = fw.models.load(ENCODER, num_labels=2)
    ids, classes = (fw.from_numpy(random.integers(*x)) for x in ((0, 30522, (16, 128)), (0, 2, 16)))
    return Job(model.train(), lambda: model(ids, labels=classes).loss, 0)


def language_model(fw: Any, random: np.random.Generator, rank: int | None) -> Job:
    """SmolLM2-135M on 4 x 256 tokens, whole or through adapters on every projection."""
    if fw.__name__ == "torch":
        import peft
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained(DECODER, dtype=fw.float32, use_cache=False)
        if rank:
            config = peft.LoraConfig(r=rank, lora_alpha=16, target_modules="all-linear")
            model = peft.get_peft_model(model, config)
    else:
        model = fw.models.load(DECODER)
        if rank:
            fw.models.add_lora(model, rank)
    ids = fw.from_numpy(random.integers(49152, size=(4, 256)))
    return Job(model.train(), lambda: model(ids, labels=ids).loss, 1 if rank else 2)


JOBS: dict[str, Callable[[Any, np.random.Generator], Job]] = {
    "classifier": classifier,
    "lstm": lstm,
    "cnn": cnn,
    "decoder": decoder,
    "encoder": encoder,
    "lora": functools.partial(language_model, rank=8),
    "full": functools.partial(language_model, rank=None),
}


def measure(framework: str, job: str) -> dict[str, Any]:
    fw, random = importlib.import_module(framework), np.random.default_rng(0)
    model, loss_of_batch, comparable_steps = JOBS[job](fw, random)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = fw.optim.AdamW(trained, lr=1e-4, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        loss = loss_of_batch()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    losses = [step() for _ in range(comparable_steps)]
    seconds = median_seconds(step, 1.0)
    before = resource.getrusage(resource.RUSAGE_SELF)
    step()
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before.ru_minflt
    return {"ms": 1e3 * seconds, "mb": before.ru_maxrss / 1024, "faults": faults, "losses": losses}


def in_own_process(framework: str, job: str) -> dict[str, Any]:
    command = [sys.executable, __file__, "--measure", framework, job]
    return dict(json.loads(subprocess.check_output(command)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(*args.measure)))
        return

    print(describe_host(), end="\n\n")
    print("| Job | Speed | ms a step | Peak MB | Page faults a step |\n|---|---|---|---|---|")
    for job in args.jobs:
        rounds = [
            [in_own_process(fw, job) for fw in ("zgrad", "torch")] for _ in range(args.rounds)
        ]
        ours, theirs = (min(runs, key=lambda run: run["ms"]) for runs in zip(*rounds, strict=True))
        np.testing.assert_allclose(ours["losses"], theirs["losses"], rtol=1e-4)
        pairs = [
            f"{ours[key]:.{digits}f} / {theirs[key]:.{digits}f}"
            for key, digits in (("ms", 2), ("mb", 0), ("faults", 0))
        ]
        print(f"| {job} | {theirs['ms'] / ours['ms']:.2f}x | {' | '.join(pairs)} |", flush=True)
    print("\nEach pair is zgrad / PyTorch.")


if __name__ == "__main__":
    main()
