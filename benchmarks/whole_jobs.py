"""Whole fine-tuning commands, in float32 and in int8, beside transformers and PEFT in float32.

Each is timed in a process of its own, from its start to its one validation at the end.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.timing import describe_host, markdown
from workloads.peer_training import (
    CATEGORIES,
    DECODER,
    ENCODER,
    Job,
    Peer,
    Row,
    chats,
    in_peer,
    quotations,
)

Example = tuple[list[int], int]  # tokens, and a class or the number of tokens in the answer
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


class Transformers(Peer):
    """The same training in PyTorch, with logits only where some row of the batch has an answer."""

    def __init__(self, job: Job) -> None:
        import peft
        import torch
        import transformers as hf

        super().__init__(job)
        self.torch = torch
        self.tokenizer = hf.AutoTokenizer.from_pretrained(job.model)
        if job.model == DECODER:
            base = hf.AutoModelForCausalLM.from_pretrained(job.model, dtype=torch.float32)
            lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")
            self.model = peft.get_peft_model(base, lora)
        else:
            kind = hf.AutoModelForSequenceClassification
            self.model = kind.from_pretrained(job.model, num_labels=len(CATEGORIES))

    def examples(self, rows: list[Row]) -> list[Example]:
        return list(map(self.example, rows))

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

    def loss(self, batch: list[Example]) -> Any:
        return self.losses(batch).mean()

    def scores(self, batches: list[list[Example]]) -> dict[str, float]:
        return {"loss": self.torch.cat(list(map(self.losses, batches))).mean()}


JOBS = {
    "chat": Job(chats, Transformers, DECODER, 8, 512, 1e-3, epochs=3),
    "system-prompt": Job(lambda: chats(POLICY), Transformers, DECODER, 8, 512, 1e-3),
    "classify": Job(quotations, Transformers, ENCODER, 16, 128, 1e-4),
}


def compare(name: str, precisions: Sequence[str], most_rows: int | None) -> list[list[str]]:
    job = JOBS[name]
    with tempfile.TemporaryDirectory() as scratch:
        data = job.write_data(Path(scratch, "data"), most_rows)
        theirs = in_peer(__file__, name, data)
        results = {"transformers, float32": theirs}
        for precision in precisions:
            ours = job.in_zgrad(data, Path(scratch, precision), f"--precision={precision}")
            results[f"zgrad, {precision.replace('fp', 'float')}"] = ours
    times = {who: (x["seconds"], x["loss"]) for who, x in results.items()}
    return [
        [f"`{name}`", who, f"{seconds:.1f}", f"{theirs['seconds'] / seconds:.2f}x", f"{loss:.3f}"]
        for who, (seconds, loss) in times.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--precisions", nargs="+", default=["fp32", "int8"])
    parser.add_argument("--rows", type=int, help="use only this many of each job's")
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        JOBS[args.jobs[0]].print_peers_scores(args.peer)
        return
    rows = [row for job in args.jobs for row in compare(job, args.precisions, args.rows)]
    header = ["Job", "Trained by", "Seconds", "Speed", "Validation loss"]
    print(describe_host(), markdown(header, rows), sep="\n\n")


if __name__ == "__main__":
    main()
