"""The jobs of tasks.py that learn from pairs: `embed` and `dpo`."""

import random
import tempfile
from typing import Any

from workloads.peer_training import DECODER, ENCODER, Job, Peer, Row, chats, quotations


def halves() -> list[Row]:
    """The first half of a quotation has to find its second."""
    texts = (row["text"].split() for row in quotations())
    cut = ((words[: len(words) // 2], words[len(words) // 2 :]) for words in texts)
    pairs = {" ".join(first): " ".join(second) for first, second in cut if len(first) >= 6}
    anchors = {positive: anchor for anchor, positive in pairs.items()}  # so no text comes twice
    rows = [{"anchor": anchor, "positive": positive} for positive, anchor in anchors.items()]
    return random.Random(0).sample(rows, 720)


def preferences() -> list[Row]:
    """Synthetic: a terse routing of a message is preferred to a chatty one."""
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    return [
        {name: [{"role": role, "content": row[name]}] for name, role in roles.items()}
        for row in chats(file="preferences.jsonl")[:48]
    ]


class SentenceTransformers(Peer):
    groups_by_length = False  # since a batch's rows are each other's negatives

    def __init__(self, job: Job) -> None:
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

        super().__init__(job)
        self.model = SentenceTransformer(job.model, device="cpu")
        self.model.max_seq_length = job.max_length
        self._ranking = MultipleNegativesRankingLoss(self.model)

    def examples(self, rows: list[Row]) -> list[Any]:
        return [(row["anchor"], row["positive"]) for row in rows]

    def loss(self, batch: list[Any]) -> Any:
        return self._ranking([self.model.preprocess(x) for x in zip(*batch, strict=True)], None)

    def scores(self, batches: list[list[Any]]) -> dict[str, float]:
        columns = zip(*(row for batch in batches for row in batch), strict=True)
        embedded = [self.model.encode(list(texts), convert_to_tensor=True) for texts in columns]
        similar = self.model.similarity(*embedded)
        places = (similar >= similar.diagonal()[:, None]).sum(1)
        loss = self._ranking.compute_loss_from_embeddings(embedded, None)
        return {"loss": loss, "mrr": (1 / places).mean()}


class Trl(Peer):
    """It scores the reference at each step, which in a single epoch is once."""

    def __init__(self, job: Job) -> None:
        import datasets
        import peft
        import torch
        import transformers
        import trl

        super().__init__(job)
        self._scratch, self._dataset = tempfile.TemporaryDirectory(), datasets.Dataset.from_list
        speedy = {"activation_checkpointing": False, "bf16": False, "use_cpu": True}
        self._trainer = trl.DPOTrainer(
            transformers.AutoModelForCausalLM.from_pretrained(job.model, dtype=torch.float32),
            args=trl.DPOConfig(self._scratch.name, max_length=job.max_length, **speedy),
            train_dataset=self._dataset(job.rows()[:1]),
            peft_config=peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"),
        )
        self.model = self._trainer.model

    def examples(self, rows: list[Row]) -> list[Any]:
        trainer = self._trainer
        tokenizing = trainer.processing_class, trainer.args, "rows"
        return list(trainer._prepare_dataset(self._dataset(rows), *tokenizing))

    def length(self, example: Any) -> int:
        longer = max(len(example["chosen_ids"]), len(example["rejected_ids"]))
        return len(example["prompt_ids"]) + longer

    def loss(self, batch: list[Any]) -> Any:
        return self._trainer.compute_loss(self.model, self._trainer.data_collator(batch))

    def scores(self, batches: list[list[Any]]) -> dict[str, float]:
        import numpy as np

        losses, sizes = [float(self.loss(batch)) for batch in batches], list(map(len, batches))
        right = self._trainer._metrics["eval"]["rewards/accuracies"]
        loss, accuracy = np.average([losses, right], 1, sizes)
        return {"loss": loss, "accuracy": accuracy}


JOBS = {
    "embed": Job(halves, SentenceTransformers, ENCODER, 32, 64, 1e-4, 1, "mrr"),
    "dpo": Job(preferences, Trl, DECODER, 8, 512, 2e-4, 1, "accuracy"),
}
