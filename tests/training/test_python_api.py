"""Python does all that the command line does, with the same results."""

import csv
import json
import signal
from pathlib import Path

import numpy as np
import pytest

import zgrad
from helpers import metrics
from tiny_models import write_model, write_rows
from zgrad.formats.run_folder import RunFolder
from zgrad.training import finetune, load_run, train

CLAIMS = [{"text": "az"[n % 2] * n, "label": ("low", "high")[n % 2]} for n in range(1, 13)]
CHATS = [{"prompt": "?" * n, "completion": "ok"} for n in range(1, 13)]


@pytest.fixture(autouse=True)
def _models(command, monkeypatch):
    monkeypatch.setattr("zgrad.training.from_scratch.SAMPLE_TOKENS", 2)
    write_model("llama", "llama", num_hidden_layers=1)
    write_model("bert", "bert", num_hidden_layers=1)


def weights(run):
    return max(Path(run, "checkpoints").iterdir()).read_bytes()


@pytest.mark.always
def test_rows_in_memory_train_as_their_file_does(command):
    write_rows("claims.jsonl", CLAIMS)
    run = finetune(model="bert", data=CLAIMS, out="python", steps=3, batch_size=4, lr=0.01)
    command(
        "finetune --model bert --data claims.jsonl --out cli --steps 3 --batch-size 4 --lr 0.01"
    )
    assert weights(run.path) == weights("cli")
    assert run.metrics == metrics("python")
    assert run.evaluate(CLAIMS) == json.loads(command("eval cli --data claims.jsonl --json").out)

    printed = list(csv.DictReader(command("predict cli --data claims.jsonl").out.splitlines()))
    for data in ([row["text"] for row in CLAIMS], CLAIMS, "claims.jsonl"):
        found = run.predict(data)
        assert [list(row) for row in found] == [list(row) for row in printed]
        assert [f"{row['p(low)']:.6f}" for row in found] == [row["p(low)"] for row in printed]


def test_a_run_loads_and_takes_text(command):
    run = finetune("llama", iter(CHATS), "run", steps=12, lr=0.03, lora_targets="v_proj")
    printed = command("generate run --temperature 0 --max-tokens 5 --prompt ??").out
    assert run.generate("??", temperature=0, max_tokens=5) + "\n" == printed.split("\n")[-2] + "\n"
    inputs = zgrad.models.load_tokenizer("run")("??")
    logits = zgrad.models.load("run")(**inputs).logits
    assert logits.equal(run.load()(**inputs).logits)
    assert not logits.allclose(zgrad.models.load("llama")(**inputs).logits)
    merged = load_run(run.export("hf", "merged", dtype=zgrad.float32))
    assert merged.evaluate(CHATS) == pytest.approx(run.evaluate(CHATS), 1e-4)
    with pytest.raises(ValueError, match="own labels and base_dtype"):
        zgrad.models.load("run", base_dtype="int8")


def test_loading_a_run_does_not_seed_the_generator():
    finetune("llama", CHATS, "run", steps=1)
    draws = []
    for seed in (1, 2):
        zgrad.manual_seed(seed)
        zgrad.models.load("run")
        draws.append(zgrad.rand(()).item())
    assert draws[0] != draws[1]


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_stopped_run_raises_and_resumes_with_its_rows(monkeypatch, number, raised):
    def log_and_signal(self, row, log=RunFolder.log):
        log(self, row)
        signal.raise_signal(number)

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "log", log_and_signal)
        with pytest.raises(raised):
            finetune("llama", CHATS, "run", steps=3)
    with pytest.raises(ValueError, match="give them again"):
        finetune(out="run", resume=True)
    with pytest.raises(ValueError, match="the data differs"):
        finetune(data=CHATS[1:], out="run", resume=True)
    finetune(data=CHATS, out="run", resume=True)
    assert weights("run") == weights(finetune("llama", CHATS, steps=3).path)


def test_a_byte_model_trains_on_rows_as_on_their_lines():
    lines, size = Path("fox.txt").read_text().split("\n"), {"layers": 1, "width": np.int64(16)}
    run = train([{"text": line} for line in lines], steps=2, **size)
    assert weights(run.path) == weights(train(Path("fox.txt"), steps=2, **size).path)
    assert run.evaluate("fox.txt")["tokens"] == len("\n".join(lines).encode()) - 1
    assert zgrad.models.load(run.path)(zgrad.tensor([[1, 2]])).logits.shape == (1, 2, 256)


def test_data_of_one_input_for_each_label_trains_with_no_validation():
    run = finetune("bert", CLAIMS[:2] * 3, steps=1)
    assert "val_loss" not in run.metrics[-1]


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"learning_rate": 1}, TypeError, "unexpected option 'learning_rate'"),
        ({"lr": -1}, ValueError, "--lr must be greater than 0"),
        ({"steps": 1.5}, ValueError, "--steps must be a valid integer"),
        ({"task": "classify"}, ValueError, "expected the columns 'label' and 'text'"),
        ({"data": {"prompt": ["a"]}}, TypeError, "a sequence of paths or of dicts"),
        ({"data": []}, ValueError, "data is empty"),
        ({"data": [*CHATS, {"prompt": "a"}]}, ValueError, "row 13: the row has no 'completion'"),
    ],
)
def test_a_mistake_raises_and_leaves_nothing(options, error, cause):
    with pytest.raises(error, match=cause):
        finetune(**{"model": "llama", "data": CHATS} | options)
    assert not Path("runs").exists()


def test_a_run_and_its_caller_leave_each_other_s_settings_alone():
    plain = finetune("bert", CLAIMS, "plain", steps=2)
    state = zgrad.manual_seed(7).get_state()
    zgrad.set_default_dtype(zgrad.float64)
    try:
        with zgrad.no_grad(), zgrad.autocast("cpu", dtype=zgrad.bfloat16):
            run = finetune("bert", np.array(CLAIMS), "amid", steps=2)
        assert zgrad.get_default_dtype() is zgrad.float64
    finally:
        zgrad.set_default_dtype(zgrad.float32)
    assert zgrad.get_rng_state().equal(state)
    assert weights("amid") == weights("plain")
    assert run.metrics[-1]["val_loss"] == plain.metrics[-1]["val_loss"]

    Path("bert").rename("gone")  # which a run that trained every weight does not need
    assert [row["text"] for row in run.predict(["a", None, float("nan")])] == ["a", "", ""]
    for value in (b"claim", {"claim"}, object()):
        with pytest.raises(ValueError, match=f"row 1: 'text' must be text.*{type(value).__name__}"):
            run.predict([{"text": value}])
