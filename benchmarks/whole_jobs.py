"""Whole fine-tuning commands, in float32 and in int8, beside transformers and PEFT in float32.

Each is timed in a process of its own, from its start to its one validation at the end.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from timing import describe_host, markdown

Row = dict[str, Any]
Example = tuple[list[int], int]  # tokens, and a class or the number of tokens in the answer
DECODER, ENCODER = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
CATEGORIES = ("art", "education", "literature", "medicine", "sports", "wisdom", "work")
POLICY = (
    "You are the first reader of every message that reaches the help desk of a small bank. Your"
    " reply goes to a program, so write a single line and nothing else. Name the team that should"
    " take the message, say how urgent it is, and give that team one short thing to do. A message"
    " is urgent when the customer may lose money today, or when somebody else may be using the"
    " account. It is less urgent when the customer is only kept waiting, and least urgent when it"
    " asks a general question. Customers often mention several matters at once; route the message"
    " by the one that would cost them most. Do not greet the customer, do not apologise, and do not"
    " repeat names, addresses or account numbers. If a message is unclear, choose the likeliest"
    " team, which will ask for whatever is missing."
)


def chats(system: str = "") -> list[Row]:
    lines = (Path(__file__).parents[1] / "examples" / "helpdesk.jsonl").read_text().splitlines()
    return [json.loads(line) | ({"system": system} if system else {}) for line in lines]


def quotations() -> list[Row]:
    folder = Path("/usr/share/games/fortunes")
    return [
        {"text": text, "label": category}
        for category in CATEGORIES
        for text in (folder / category).read_text("utf-8", "replace").split("\n%\n")
        if text.strip("%\n")
    ]


class Job(NamedTuple):
    rows: Callable[[], list[Row]]
    model: str
    batch_size: int
    max_length: int
    lr: float
    epochs: int = 2


JOBS = {
    "chat": Job(chats, DECODER, 8, 512, 1e-3, epochs=3),
    "system-prompt": Job(lambda: chats(POLICY), DECODER, 8, 512, 1e-3),
    "classify": Job(quotations, ENCODER, 16, 128, 1e-4),
}


class Peer:
    """The same training in PyTorch, with logits only where some row of the batch has an answer."""

    def __init__(self, job: Job) -> None:
        import peft
        import torch
        import transformers as hf

        torch.manual_seed(0)
        self.torch, self.job = torch, job
        self.tokenizer = hf.AutoTokenizer.from_pretrained(job.model)
        if job.model == DECODER:
            base = hf.AutoModelForCausalLM.from_pretrained(job.model, dtype=torch.float32)
            lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")
            self.model = peft.get_peft_model(base, lora)
        else:
            kind = hf.AutoModelForSequenceClassification
            self.model = kind.from_pretrained(job.model, num_labels=len(CATEGORIES))

    def example(self, row: Row) -> Example:
        tokenizer = self.tokenizer
        if "label" in row:
            ids = tokenizer.encode(row["text"], truncation=True, max_length=self.job.max_length)
            return ids, CATEGORIES.index(row["label"])
        said = {"system": row.get("system"), "user": row["prompt"]}
        messages = [{"role": role, "content": text} for role, text in said.items() if text]
        asked = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        answer = tokenizer.encode(row["completion"] + tokenizer.eos_token)
        return tokenizer.encode(asked) + answer, len(answer)

    def losses(self, batch: Sequence[Example]) -> Any:
        """One for each row of a classifier, or for each token of an answer."""
        torch, (rows, numbers) = self.torch, zip(*batch, strict=True)
        inputs = self.tokenizer.pad({"input_ids": list(rows)}, return_tensors="pt")
        targets = torch.tensor(numbers)
        if self.job.model == DECODER:
            ends, places = inputs.attention_mask.sum(1), torch.arange(inputs.input_ids.size(1))
            is_answer = (places >= (ends - targets)[:, None]) & (places < ends[:, None])
            wanted = places[is_answer.any(0)]
            logits = self.model(inputs.input_ids, use_cache=False, logits_to_keep=wanted - 1).logits
            logits, targets = logits[is_answer[:, wanted]], inputs.input_ids[is_answer]
        else:
            logits = self.model(**inputs).logits
        return torch.nn.functional.cross_entropy(logits, targets, reduction="none")

    def batches(self, path: Path, epochs: int) -> list[list[Example]]:
        """Each holds rows of about one length."""
        examples = [self.example(json.loads(line)) for line in path.read_text().splitlines()]
        draw, size, batches = random.Random(0), self.job.batch_size, []
        for _ in range(epochs):
            examples.sort(key=lambda example: len(example[0]) + draw.random())
            starts = range(0, len(examples), size)
            batches += [examples[i : i + size] for i in draw.sample(starts, len(starts))]
        return batches

    def validation_loss(self, data: Path) -> float:
        """After training with zgrad's schedule and optimizer settings."""
        torch, batches = self.torch, self.batches(data / "train.jsonl", self.job.epochs)
        trained = [p for p in self.model.train().parameters() if p.requires_grad]
        optimizer = torch.optim.AdamW(trained, self.job.lr, (0.9, 0.95), fused=True)
        rising = math.ceil(len(batches) / 20)
        for step, batch in enumerate(batches, 1):
            falling = max(0, step - rising) / (len(batches) - rising)
            share = min(step / rising, 1) * (0.1 + 0.9 * math.cos(falling * math.pi / 2) ** 2)
            optimizer.param_groups[0]["lr"] = share * self.job.lr
            self.losses(batch).mean().backward()
            torch.nn.utils.clip_grad_norm_(trained, 1)
            optimizer.step()
            optimizer.zero_grad()
        self.model.eval()
        with torch.inference_mode():
            losses = list(map(self.losses, self.batches(data / "valid.jsonl", 1)))
        return float(torch.cat(losses).mean())


def timed(*arguments: object) -> tuple[float, str]:
    """Python's seconds with these arguments, and what it printed."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start, done.stdout


def compare(name: str, precisions: Sequence[str], most_rows: int | None) -> list[list[str]]:
    job = JOBS[name]
    random.Random(0).shuffle(rows := job.rows())
    lines = [f"{json.dumps(row)}\n" for row in rows[:most_rows]]
    with tempfile.TemporaryDirectory() as scratch:
        (data := Path(scratch, "data")).mkdir()
        (data / "valid.jsonl").write_text("".join(lines[: len(lines) // 6]))
        (data / "train.jsonl").write_text("".join(lines[len(lines) // 6 :]))
        theirs, printed = timed(__file__, "--jobs", name, "--peer", data)
        results = {"transformers, float32": (theirs, float(printed.split()[-1]))}
        for precision in precisions:
            out = Path(scratch, precision)
            options = job._asdict() | {"data": data, "out": out, "precision": precision}
            flags = [f"--{k.replace('_', '-')}={v}" for k, v in options.items() if k != "rows"]
            ours, _ = timed("-m", "zgrad", "finetune", *flags, "--eval-every=1000000")
            last = json.loads((out / "metrics.jsonl").read_text().splitlines()[-1])
            results[f"zgrad, {precision.replace('fp', 'float')}"] = ours, last["val_loss"]
    return [
        [f"`{name}`", who, f"{seconds:.1f}", f"{theirs / seconds:.2f}x", f"{loss:.3f}"]
        for who, (seconds, loss) in results.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--precisions", nargs="+", default=["fp32", "int8"])
    parser.add_argument("--rows", type=int, help="use only this many of each job's")
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        print(Peer(JOBS[args.jobs[0]]).validation_loss(args.peer))
        return
    rows = [row for job in args.jobs for row in compare(job, args.precisions, args.rows)]
    header = ["Job", "Trained by", "Seconds", "Speed", "Validation loss"]
    print(describe_host(), markdown(header, rows), sep="\n\n")


if __name__ == "__main__":
    main()
