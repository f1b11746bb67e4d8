"""Whole training steps (forward, backward, AdamW) beside eager PyTorch, from the same code."""

import argparse
import importlib
import json
import math
import resource
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from timing import describe_host, median_seconds

Job = tuple[Any, np.ndarray, np.ndarray]  # a model, its input and the classes to predict


def classifier(fw: Any, random: np.random.Generator) -> Job:
    """So small that the cost of each op decides."""
    nn = fw.nn
    layers = nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 10)
    features = random.standard_normal((64, 64), np.float32)
    return nn.Sequential(*layers), features, random.integers(10, size=64)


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
    return model, tokens[:, :-1].copy(), tokens[:, 1:].ravel()


JOBS: dict[str, Callable[[Any, np.random.Generator], Job]] = {
    "classifier": classifier,
    "decoder": decoder,
}


def measure(framework: str, job: str) -> dict[str, Any]:
    fw, random = importlib.import_module(framework), np.random.default_rng(0)
    model, inputs, targets = JOBS[job](fw, random)
    for parameter in model.parameters():
        values = random.standard_normal(parameter.shape) / math.sqrt(parameter.shape[-1])
        parameter.data.copy_(fw.from_numpy(values))
    optimizer = fw.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        loss = fw.nn.functional.cross_entropy(model(fw.from_numpy(inputs)), fw.from_numpy(targets))
        loss.backward()
        optimizer.step()
        return float(loss.item())

    losses = [step() for _ in range(3)]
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
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(*args.measure)))
        return

    print(describe_host(), end="\n\n")
    print("| Job | Speed | ms a step | Peak MB | Page faults a step |\n|---|---|---|---|---|")
    for job in JOBS:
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
