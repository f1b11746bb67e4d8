"""A fine-tuning job, and its training in PyTorch with the settings of `zgrad finetune`."""

import json
import math
import random
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]
DECODER, ENCODER = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
CATEGORIES = ("art", "education", "literature", "medicine", "sports", "wisdom", "work")


def chats(system: str = "", file: str = "helpdesk.jsonl") -> list[Row]:
    lines = (Path(__file__).parents[2] / "examples" / file).read_text().splitlines()
    return [json.loads(line) | ({"system": system} if system else {}) for line in lines]


def quotations(categories: Sequence[str] = CATEGORIES) -> list[Row]:
    folder = Path("/usr/share/games/fortunes")
    return [
        {"text": text, "label": category}
        for category in categories
        for text in (folder / category).read_text("utf-8", "replace").split("\n%\n")
        if text.strip("%\n")
    ]


class Peer:
    """A subclass loads `model`, and imports its libraries only then."""

    model: Any
    groups_by_length = True  # or else a batch's rows are drawn at random

    def __init__(self, job: "Job") -> None:
        self.job = job

    def examples(self, rows: list[Row]) -> list[Any]:
        """For `loss`. Each has its tokens first, unless `length` knows better."""
        raise NotImplementedError

    def length(self, example: Any) -> int:
        return len(example[0])

    def loss(self, batch: list[Any]) -> Any:
        """The batch's mean, as a tensor."""
        raise NotImplementedError

    def scores(self, batches: list[list[Any]]) -> dict[str, float]:
        """Of the validation rows: "loss", and the job's metric."""
        raise NotImplementedError

    def _batches(self, path: Path, epochs: int) -> list[list[Any]]:
        examples = self.examples(list(map(json.loads, path.read_text().splitlines())))
        draw, size, batches = random.Random(0), self.job.batch_size, []
        for _ in range(epochs):
            examples.sort(key=lambda x: (self.groups_by_length and self.length(x)) + draw.random())
            starts = range(0, len(examples), size)
            batches += [examples[i : i + size] for i in draw.sample(starts, len(starts))]
        return batches

    def train(self, data: Path) -> dict[str, float]:
        """Returns the scores after zgrad's schedule and optimizer, and the steps' seconds."""
        import torch

        batches = self._batches(data / "train.jsonl", self.job.epochs)
        trained = [p for p in self.model.train().parameters() if p.requires_grad]
        optimizer = torch.optim.AdamW(trained, self.job.lr, (0.9, 0.95), fused=True)
        rising, start = math.ceil(len(batches) / 20), time.perf_counter()
        for step, batch in enumerate(batches, 1):
            falling = max(0, step - rising) / max(1, len(batches) - rising)
            share = min(step / rising, 1) * (0.1 + 0.9 * math.cos(falling * math.pi / 2) ** 2)
            optimizer.param_groups[0]["lr"] = share * self.job.lr
            self.loss(batch).backward()
            torch.nn.utils.clip_grad_norm_(trained, 1)
            optimizer.step()
            optimizer.zero_grad()
        in_steps = time.perf_counter() - start
        self.model.eval()
        with torch.inference_mode():
            return self.scores(self._batches(data / "valid.jsonl", 1)) | {"in_steps": in_steps}


class Job(NamedTuple):
    rows: Callable[[], list[Row]]  # of which a sixth are held out
    peer: type[Peer]
    model: str
    batch_size: int
    max_length: int
    lr: float
    epochs: int = 2
    metric: str = "loss"  # by its name in `zgrad eval`
    flags: Sequence[str] = ()  # any others of `zgrad finetune`

    def write_data(self, folder: Path, most_rows: int | None) -> Path:
        random.Random(0).shuffle(rows := self.rows())
        lines = [f"{json.dumps(row)}\n" for row in rows[:most_rows]]
        folder.mkdir()
        (folder / "valid.jsonl").write_text("".join(lines[: len(lines) // 6]))
        (folder / "train.jsonl").write_text("".join(lines[len(lines) // 6 :]))
        return folder

    def in_zgrad(self, data: Path, out: Path, *more: str) -> dict[str, float]:
        """The last validation's scores, with the seconds of the command and of its steps."""
        names = "model", "batch_size", "max_length", "lr", "epochs"
        flags = [f"--{name.replace('_', '-')}={getattr(self, name)}" for name in names]
        flags += [f"--data={data}", f"--out={out}", "--eval-every=1000000", *self.flags, *more]
        seconds, _ = _timed("-m", "zgrad", "finetune", *flags)
        steps = list(map(json.loads, (out / "metrics.jsonl").read_text().splitlines()))
        scores = {name: steps[-1][f"val_{name}"] for name in ("loss", self.metric)}
        return scores | {"seconds": seconds, "in_steps": sum(step["seconds"] for step in steps)}

    def print_peers_scores(self, data: Path) -> None:
        import torch

        torch.manual_seed(0)
        print(json.dumps({name: float(x) for name, x in self.peer(self).train(data).items()}))


def in_peer(script: str, job: str, data: Path) -> dict[str, float]:
    """As `Job.in_zgrad`, from a script that prints the peer's scores when it is given --peer."""
    seconds, printed = _timed(script, "--jobs", job, "--peer", data)
    return json.loads(printed.splitlines()[-1]) | {"seconds": seconds}


def _timed(*arguments: object) -> tuple[float, str]:
    """Python's seconds with these arguments, and what it printed."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start, done.stdout
