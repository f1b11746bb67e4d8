"""`zgrad finetune`, and the commands that use its result."""

import csv
import json
import shutil
import signal
import sys
from pathlib import Path

import gguf
import pytest

import zgrad
from data_files import classifying
from helpers import assert_close, metrics, run_python
from tiny_models import EOS, ROLE, edit_json, edit_weights, write_model, write_rows, write_tokenizer
from zgrad.core.generator import Generator
from zgrad.formats.run_folder import RunFolder
from zgrad.models.text.generation import Sampling
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.training.batches import in_parts
from zgrad.training.examples import Example, Examples
from zgrad.training.tasks.task import Objective

CHATS = "finetune --model llama --data chats.jsonl --out run"
CLASSES = "finetune --model bert --data classes.csv --out run"


@pytest.fixture(autouse=True)
def _models_and_data(command):
    write_model("llama", "llama", num_hidden_layers=1, attention_dropout=0.1)
    write_model("bert", "bert", num_hidden_layers=1)
    write_rows("chats.jsonl", ({"prompt": "?" * n, "completion": "ok"} for n in range(1, 15)))
    rows = [f"{letter * n},{label}" for n in range(1, 11) for letter, label in ("a=", "zb")]
    Path("classes.csv").write_text("\n".join(["text,label", *rows]))


def scores(command, line):
    return json.loads(command(f"eval {line} --json").out)


@pytest.mark.always
def test_a_tiny_model_fine_tunes(command):
    out, err = command(f"{CHATS} --steps 12 --batch-size 2 --lr 0.03")
    before, after = (float(line.split()[-4]) for line in out.splitlines() if "loss" in line)
    assert after < before / 2
    assert "Training 4,096 of 22,112 parameters; 13 examples to train on and 1 held out" in err
    assert set(metrics("run")[-1]) == {"step", "loss", "lr", "tokens", "seconds", "val_loss"}
    assert command("generate run --temperature 0 --prompt ???").out == "ok\n"


@pytest.mark.heavy
@pytest.mark.parametrize("how", ["--lora-rank 2 --lora-targets v_proj up_proj", "--full"])
def test_exports_score_as_their_run_does(command, how):
    command(f"{CHATS} {how} --steps 10 --lr 0.02")
    names = ["hf"] if how == "--full" else ["hf", "peft"]
    expected = scores(command, "run --data chats.jsonl")
    assert expected["tokens"] == 14 * 3
    assert expected["loss"] < 0.8 * scores(command, "llama --data chats.jsonl")["loss"]
    for name in names:
        command(f"export run --format {name} --to out/{name}")
        assert scores(command, f"out/{name} --data chats.jsonl") == pytest.approx(expected, 1e-4)
    command("export run --format gguf --to out/model.gguf --dtype Q8_0 --byte-order big")
    assert Path("out/model.gguf").read_bytes()[:8] == b"GGUF\0\0\0\3"

    shutil.move("llama", "moved")
    if how != "--full":
        assert "name it with --model" in command("eval run --data chats.jsonl", status=2).err
        assert "not the model" in command("generate run --model out/hf", status=2).err
        assert scores(command, "run --data chats.jsonl --model moved") == expected
    else:
        assert scores(command, "run --data chats.jsonl") == expected


@pytest.mark.heavy
@pytest.mark.parametrize("how", ["", "--lora-rank 4", "--class-weights balanced"])
def test_a_classifier_learns_scores_and_predicts(command, how):
    out, err = command(f"{CLASSES} {how} --epochs 15 --lr 0.01")
    assert "accuracy: 100.00%" in out
    assert "Labels, with their rows: '=' (9), 'b' (9)\nTraining a new head" in err
    assert metrics("run")[-1]["val_accuracy"] == 1
    assert "macro F1          1.0000" in command("eval run --data classes.csv").out
    Path("new.txt").write_text("zzzzzzz\n\naaa\n")
    printed = command("predict run --data new.txt --batch-size 2").out
    header, *rows = csv.reader(printed.splitlines())
    assert header == ["row", "label", "p(=)", "p(b)", "text"]
    assert [row[:2] for row in rows[::2]] == [["1", "b"], ["3", "'="]]
    assert [float(a) + float(b) for *_, a, b, _ in rows] == pytest.approx([1] * 3, abs=2e-6)
    command(f"export run --format {'peft' if 'lora' in how else 'hf'} --to out")
    assert command("predict out --data new.txt --batch-size 2").out == printed


def test_class_weights_make_one_weighted_mean_over_a_steps_batches():
    model = zgrad.models.load("bert")
    task = classifying(Tokenizer(Path("bert")), labels="ab", class_weights="b=9")
    ids, classes = zgrad.randint(4, 99, (4, 5)), zgrad.tensor([0, 0, 0, 1])
    rows = list(map(Example, ids.tolist(), classes[:, None].tolist()))
    task.begin(Examples(rows))
    batches = [rows[:2], rows[2:]]
    total = sum(map(task.weight, batches))
    expected = zgrad.nn.functional.cross_entropy(
        model(ids).logits, classes, zgrad.tensor([1.0, 9.0])
    )
    assert_close(sum(task.loss(model, batch, total) for batch in batches), expected)


def test_plain_text_folders_and_other_columns(command):
    assert "examples to train on" in command("finetune --model llama --data fox.txt --steps 1").err
    continued = command("generate runs/finetune --max-tokens 2 --prompt", "the fox").out
    assert continued.startswith("the fox")

    Path("set").mkdir()
    for name, count in (("train", 5), ("valid", 2)):
        Path(f"set/{name}.tsv").write_text(
            "Q\tA\n" + f"wh{count}\tbecause\n" * count + f"{name * 8}\ty\n"
        )
    line = "finetune --model llama --data set --prompt-column q --completion-column a --out run"
    err = command(f"{line} --steps 1 --max-length 16").err
    assert "Truncated 7 rows to --max-length 16 (first: set/train.tsv, line 2)" in err
    assert "Skipped 2 rows whose prompt fills" in err
    assert "5 examples to train on and 2 held out" in err
    assert scores(command, "run --data set")["loss"] == pytest.approx(
        metrics("run")[-1]["val_loss"]
    )


@pytest.mark.heavy
@pytest.mark.parametrize("at_step", [3, 2], ids=["mid-epoch", "at an epoch's end"])
@pytest.mark.parametrize(
    "line", [f"{CHATS} --lora-dropout 0.2", f"{CHATS} --full --nnpa sim-z16", CLASSES]
)
def test_a_stopped_run_resumes_in_a_new_process_bit_for_bit(command, monkeypatch, line, at_step):
    def log_and_signal(self, row, log=RunFolder.log):
        log(self, row)
        if row["step"] == at_step:
            signal.raise_signal(signal.SIGTERM)

    line = f"{line} --steps 6 --batch-size 5 --accumulate 2 --seed 3"
    command(f"{line} --out whole")
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "log", log_and_signal)
        command(line, status=143)
    done = run_python(*["-m", "zgrad", "finetune", "--resume", "--out", "../run"], cwd="llama")
    assert done.returncode == 0, done.stderr
    assert metrics("run", "step", "loss", "lr") == metrics("whole", "step", "loss", "lr")
    final = "checkpoints/step-000006.safetensors"
    assert Path("run", final).read_bytes() == Path("whole", final).read_bytes()
    command(f"{line} --resume")  # the first command's own flags do no harm


@pytest.mark.heavy
def test_offload_takes_the_output_layer_too_and_ends_near_the_cpus_loss(command):
    command(f"{CHATS} --steps 8 --out cpu")
    with zgrad.profile() as profile:
        assert "0 reruns" in command(f"{CHATS} --steps 8 --nnpa sim-z16").out
    assert {row.backend for row in profile.rows if row.op == "linear"} == {"nnpa"}
    assert {row.backend for row in profile.rows if row.phase != "forward"} == {"simd"}
    assert metrics("run")[-1]["val_loss"] == pytest.approx(metrics("cpu")[-1]["val_loss"], 0.02)


def test_exports_stop_where_the_template_ends_a_reply(command):
    write_tokenizer("llama", template="{% for m in messages %}{{ m.content }}<|role|>{% endfor %}")
    command(f"{CHATS} --steps 1")
    command("export run --format peft --to adapter")
    command("export adapter --format hf --to merged")
    command("export merged --format gguf --to model.gguf")
    assert json.loads(Path("merged/generation_config.json").read_text())["eos_token_id"] == [
        EOS,
        ROLE,
    ]
    assert gguf.GGUFReader("model.gguf").fields["tokenizer.ggml.eot_token_id"].contents() == ROLE
    edit_json("llama/config.json", rope_theta=9)
    assert "config.json differs" in command("generate run", status=2).err


@pytest.mark.heavy
def test_a_multi_label_classifier_becomes_a_single_label_one(command):
    command(f"{CLASSES} --steps 1")
    command("export run --format hf --to multi")
    edit_json("multi/config.json", problem_type="multi_label_classification")
    assert "which no task does" in command("predict multi --data classes.csv", status=2).err
    assert "own head" in command(f"{CLASSES} --model multi --out again --steps 1").err
    assert len(command("predict again --data classes.csv").out.splitlines()) == 21


def test_sampling_keeps_only_the_likeliest():
    logits = zgrad.tensor([0.1, 0.4, 0.2, 0.3]).log().numpy()

    def seen(**options):
        sampling = Sampling(Generator(), 1.0, **options)
        return {sampling.choose(logits) for _ in range(100)}

    assert [seen(), seen(top_k=3), seen(top_p=0.6), seen(top_p=0.01)] == [
        {0, 1, 2, 3},
        {1, 2, 3},
        {1, 3},
        {1},
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("finetune --model llama", "needs --model and --data"),
        ("finetune --model ./absent --data chats.jsonl", "there is no folder"),
        ("finetune --model broken --data chats.jsonl", "lacks the tensor model.norm.weight"),
        (f"{CHATS} --prompt-column ask", "expected the columns 'ask' and 'completion'"),
        (f"{CHATS} --task generate --label-column prompt", "--label-column does not apply"),
        (f"{CHATS} --full --lora-rank 2", "--lora-rank does not apply"),
        (f"{CHATS} --lora-targets query", "no layer 'query'"),
        (f"{CHATS} --max-length 200", "this model's 128"),
        (f"{CHATS} --max-length 4", "nothing is left to train on. Skipped 14 rows"),
        (f"{CHATS} --class-weights balanced", "it is for the task 'classify'"),
        (f"{CHATS} --data classes.csv", "has labels, but the model generates text"),
        (f"{CLASSES} --class-weights c=2", "labels among =, b"),
        (f"{CLASSES} --data chats.jsonl", "chats.jsonl, line 1: expected the columns"),
        (f"{CHATS} --out done", "already holds a run"),
        ("finetune --resume --out done --lora-rank 3", "has --lora-rank 8, not 3"),
        (f"{CHATS} --full --base-dtype int8", "choose adapters with --lora-rank"),
        ("finetune --resume --out done --base-dtype int4", "has --base-dtype fp32, not int4"),
        ("finetune --resume --out done --full", "has no --full"),
        ("finetune --resume --out done --epochs 9", "has --steps 1"),
        ("finetune --resume --out done --data fox.txt", "the data differs"),
        ("train --resume --out done", "a run of `zgrad finetune`"),
        ("predict done --data fox.txt", "does not classify"),
        ("predict bert --data fox.txt", "no trained classifier"),
        ("generate bert", "does not generate"),
        (f"generate llama --prompt {'x' * 130}", "its context holds 128"),
        ("generate llama --model bert", "needs no other as its base"),
        ("export llama --format peft --to out", "has no LoRA adapter"),
        ("export done --format hf --to llama", "already exists"),
        ("export done --format gguf --to fox.txt", "already exists"),
        ("export done --format hf --to out --dtype q8_0", "must be one of f32, f16, bf16"),
        ("export done --format hf --to out --byte-order big", "--byte-order does not apply"),
        ("export bert --format hf --to out", "no trained classifier"),
        ("export gpt2 --format gguf --to out", "not gpt2"),
        ("eval llama --data .", "no file called valid or test"),
        ("eval bert --data classes.csv --no-chat-template", "does not apply"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(command, line, cause):
    if "done" in line:
        command(f"{CHATS} --steps 1 --batch-size 1 --out done")
    if "gpt2" in line:
        write_model("gpt2", "gpt2")
    if "broken" in line:
        path = write_model("broken", "llama") / "model.safetensors"
        edit_weights(path, lambda weights: weights.pop("model.norm.weight"))
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    out, err = command(line, status=2)
    assert (out, len(err.splitlines())) == ("", 1)
    assert cause in err
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_a_missing_extra_says_which_to_install(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert 'pip install ".[hf]"' in command(CHATS, status=2).err


def test_rows_are_whole_by_default_and_plain_text_is_in_windows_of_512(command):
    write_model("long", "llama", num_hidden_layers=1, max_position_embeddings=2048)
    write_rows("a.jsonl", ({"prompt": "?" * n, "completion": "x" * n**3} for n in range(1, 11)))
    assert (
        "Truncated" not in command("finetune --model long --data a.jsonl --steps 1 --out run").err
    )
    together, alone = (scores(command, f"run --data a.jsonl --batch-size {n}") for n in (8, 1))
    assert together == pytest.approx(alone)
    assert together["tokens"] == sum(n**3 + 1 for n in range(1, 11))
    Path("a.txt").write_text("x" * 1500)
    for name in ("run", "long"):
        windowed = scores(command, f"{name} --data a.txt --max-length 512")
        assert scores(command, f"{name} --data a.txt") == windowed


def test_a_long_row_pads_no_other():
    batch = [Example([1] * length) for length in (4000, 30, 1500, 900, 20, 500)]
    lengths = [
        [len(example.tokens) for example in part] for part in in_parts([batch], Objective().size)
    ]
    assert lengths == [[4000], [1500, 900], [500, 30, 20]]


def test_numbers_name_classes_only_if_the_training_data_did(command):
    command(f"{CLASSES} --steps 1")
    command("export run --format hf --to out")
    Path("numbers.csv").write_text("text,label\na,0\naa,0\nz,1\nzz,1\n")
    for name in ("run", "out"):
        assert "'0' is not one" in command(f"eval {name} --data numbers.csv", status=2).err
    assert (
        "own head" in command("finetune --model out --data numbers.csv --steps 1 --out again").err
    )
    assert scores(command, "again --data numbers.csv")["classes"].keys() == {"=", "b"}


def test_a_run_on_pairs_needs_both_texts_and_predict_numbers_each_files_rows(command):
    write_rows("a.jsonl", ({"text": "a", "text_pair": "z" * n, "label": n % 2} for n in range(9)))
    command("finetune --model bert --data a.jsonl --steps 1 --out run")
    assert "'text_pair'" in command("predict run --data classes.csv", status=2).err
    Path("b.csv").write_text("text,text_pair\na,z\n,\na,zzz\n")
    rows = list(csv.DictReader(command("predict run --data b.csv a.jsonl").out.splitlines()))
    assert [(x["row"], x["file"]) for x in rows[:3]] == [
        ("1", "b.csv"),
        ("3", "b.csv"),
        ("1", "a.jsonl"),
    ]
    assert rows[0]["p(0)"] != rows[1]["p(0)"]
