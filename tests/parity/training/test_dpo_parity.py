"""The task `dpo`, beside TRL."""

import datasets
import peft
import pytest
import torch
import transformers
import trl
from first_step import assert_same_gradients, first_step, shift_adapters

import zgrad
from helpers import assert_close
from oracles import hub_folder
from tiny_models import write_model

PLAIN = [
    {"prompt": "My card is gone.", "chosen": " Block it now.", "rejected": " Block nothing."},
    {"prompt": "Where is my salary? ", "chosen": "It is late", "rejected": "Größe? 東京, and more"},
]
OTHER = {"prompt": "held", "chosen": "out", "rejected": "in"}
ROLES = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
CHATS = [{x: [{"role": ROLES[x], "content": text}] for x, text in row.items()} for row in PLAIN]


def implicit(rows):
    return [{name: row["prompt"] + row[name] for name in ("chosen", "rejected")} for row in rows]


def causal_lm(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def their_step(model, rows, scratch, max_length=None, **more):
    """The trainer, and a function that gives its loss on all the rows."""
    plain = {"activation_checkpointing": False, "bf16": False, "use_cpu": True}
    settings = trl.DPOConfig(str(scratch), max_length=max_length, **plain)
    data = datasets.Dataset.from_list(rows)
    trainer = trl.DPOTrainer(model, args=settings, train_dataset=data, **more)
    batch = trainer.data_collator(list(trainer.train_dataset))
    return trainer, lambda: trainer.compute_loss(trainer.model, batch)


def compare_with_lora(folder, rows, scratch, max_length=None, **options):
    options["max_length"] = max_length
    loss, gradients, ours = first_step(folder, rows, OTHER, shift_adapters, **options)
    lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")
    trainer, their_loss = their_step(causal_lm(folder), rows, scratch, max_length, peft_config=lora)
    trained = {
        name.removeprefix("base_model.model.").replace(".default", ""): p
        for name, p in trainer.model.named_parameters()
        if p.requires_grad
    }
    for name, parameter in trained.items():
        parameter.data = torch.tensor(ours.get_parameter(name).detach().numpy())
    (expected := their_loss()).backward()
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    return assert_same_gradients(gradients, {name: p.grad.numpy() for name, p in trained.items()})


def test_a_published_model(tmp_path, record_property):
    folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    record_property("gradient", compare_with_lora(folder, CHATS, tmp_path))


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (PLAIN, {"no_chat_template": True}),
        (implicit(PLAIN), {}),
        (CHATS, {"max_length": 36}),
        (implicit(CHATS), {}),
    ],
)
def test_each_form_of_a_row(tmp_path, rows, options):
    compare_with_lora(write_model(tmp_path / "model", "llama"), rows, tmp_path, **options)


def test_training_every_weight_and_scoring_the_export(tmp_path):
    base = write_model(tmp_path / "model", "llama")
    loss, gradients, _ = first_step(base, CHATS, OTHER, full=True)
    trainer, their_loss = their_step(causal_lm(base), CHATS, tmp_path, ref_model=causal_lm(base))
    (expected := their_loss()).backward()
    assert loss == pytest.approx(expected.item(), abs=1e-5)
    wanted = {name: p.grad.numpy() for name, p in trainer.model.named_parameters()}
    assert_same_gradients(gradients, wanted)

    rows = [*CHATS, CHATS[0] | {"chosen": CHATS[0]["rejected"], "rejected": CHATS[0]["chosen"]}]
    run = zgrad.training.finetune(base, CHATS, tmp_path / "run", steps=2, lr=1e-3, full=True)
    tuned = causal_lm(run.export("hf", tmp_path / "export"))
    trainer, their_loss = their_step(tuned, rows, tmp_path, ref_model=causal_lm(base))
    trainer.model.eval()
    expected, found = their_loss().item(), trainer._metrics["eval"]
    scores = run.evaluate(rows)
    assert_close(
        [scores[name] for name in ("loss", "accuracy", "margin")],
        [expected, *found["rewards/accuracies"], *found["rewards/margins"]],
        1e-4,
    )
