"""`mpiexec -n N zgrad train` and `finetune`, on real ranks."""

import random
import shutil
import signal
import sys
from pathlib import Path

import pytest
from run_checks import assert_same_run

import zgrad
from helpers import metrics
from launching import run_ranks
from tiny_models import write_model, write_rows
from zgrad.training.tasks.generate import Generate

pytestmark = pytest.mark.heavy

# Each epoch ends in a batch of one row, which leaves the other ranks with none.
TRAIN = "train --data fox.txt --layers 1 --width 32 --heads 2 --max-length 35 --batch-size 5"
CHATS = "finetune --model llama --data chats.jsonl --batch-size 4"
CLASSES = "finetune --model bert --data classes.jsonl --batch-size 4 --class-weights balanced"

RUN_EACH = """
import os, pathlib, signal, sys
from zgrad import Tensor, cli
from zgrad.cli import launch
from zgrad.training.engine import loop
from zgrad.training import ranks

from zgrad.training import from_scratch
from_scratch.SAMPLE_TOKENS = 2
launch._PATIENCE = 0.1 if sys.argv[1] else 60  # no other rank will meet that trouble

def step_and_meet_trouble(self, batches, step=loop.Trainer.take_step):
    if (ranks.rank(), self.step, self.folder.path.name) == (1, 4, "troubled"):
        exec(sys.argv[1])
    return step(self, batches)

def backward_and_note(loss, backward=Tensor.backward):
    pathlib.Path(f"loss-{ranks.rank()}").write_text(str(loss.item()))
    backward(loss)

loop.Trainer.take_step, Tensor.backward = step_and_meet_trouble, backward_and_note
sys.exit(max(cli.main(line.split()) for line in sys.argv[2:]))
"""


def on_ranks(count, *lines, trouble="", status=0):
    """Runs the commands in one job. In a run called "troubled", rank 1 meets it in step 5."""
    done = run_ranks(count, "-c", RUN_EACH, trouble, *lines)
    assert done.returncode == status or (status is None and done.returncode), done.stderr
    return done


def assert_same_losses(folder, expected):
    for row, wanted in zip(metrics(folder), metrics(expected), strict=True):
        assert row == pytest.approx(wanted | {"seconds": row["seconds"]}, rel=0, abs=1e-5)


@pytest.fixture(autouse=True)
def _models_and_data(command):
    write_model("llama", "llama", num_hidden_layers=1)
    write_model("bert", "bert", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    chats = ({"prompt": "?" * n, "completion": "ok" * (n % 5)} for n in range(1, 15))
    write_rows("chats.jsonl", chats)
    write_rows("classes.jsonl", ({"text": "ab"[n < 6] * n, "label": n < 6} for n in range(1, 20)))


def test_two_and_three_ranks_give_one_processs_losses(command):
    kinds = {
        "bytes": TRAIN,
        "sharded": f"{TRAIN} --accumulate 2 --shard-optimizer --checkpoint-activations",
        "lora": f"{CHATS} --base-dtype int8",
        "rows": f"{CHATS} --full --batch-size 1 --accumulate 3",
        "classes": f"{CLASSES} --lr 0.001",
    }
    lines = [f"{line} --steps 20 --eval-every 7 --out {name}" for name, line in kinds.items()]
    printed = "".join(command(f"{line}1").out for line in lines)
    assert 35 in (row["tokens"] for row in metrics("bytes1"))
    for count in (2, 3):
        done = on_ranks(count, *(f"{line}{count}" for line in lines))
        for name in kinds:
            assert_same_losses(f"{name}{count}", f"{name}1")
        for phrase in ("Validation loss", "Run folder", "Sample"):
            assert done.stdout.count(phrase) == printed.count(phrase)
        assert done.stderr.count(f"{count} ranks of") == len(kinds)


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_ranks_that_pack_random_trees_give_the_padded_batchs_losses(command, monkeypatch, family):
    draw, prompts = random.Random(0), ["?"]
    while len(prompts) < 30:
        earlier = draw.choice(prompts)
        prompts.append(earlier[: draw.randint(1, 40)] + "".join(draw.choices("abc", k=9)))
    write_rows("trees.jsonl", ({"prompt": x, "completion": x[-3:]} for x in prompts))
    write_model("model", family)
    line = (
        "finetune --model model --data trees.jsonl --full --steps 5 --batch-size 7 --accumulate 2"
    )
    on_ranks(2, f"{line} --out packed")
    monkeypatch.setattr(Generate, "packs", property(lambda _: False, lambda *_: None))
    command(f"{line} --out padded")
    assert_same_losses("packed", "padded")


def test_a_signal_to_one_rank_saves_and_any_number_of_ranks_resumes(command):
    line = f"{TRAIN} --steps 9 --shard-optimizer"
    command(f"{line} --out whole")
    stop = "signal.raise_signal(signal.SIGUSR1); " * 2  # which MPI handles too
    done = on_ranks(2, f"{line} --out troubled", trouble=stop, status=128 + signal.SIGUSR1)
    assert done.stderr.count("Stopped after step 5") == 1

    shutil.copytree("troubled", "three")
    command("train --resume --out troubled")
    on_ranks(3, "train --resume --out three --shard-optimizer")
    assert_same_losses("troubled", "whole")
    assert_same_losses("three", "whole")


def test_dropout_differs_between_ranks_and_resumes_bit_for_bit():
    Path("same").mkdir()
    write_rows("same/train.jsonl", [{"text": "the same row"}] * 4)
    write_rows("same/valid.jsonl", [{"text": "another row"}])
    line = "finetune --model llama --data same --batch-size 2 --steps 7 --lora-dropout 0.5"
    lines = f"{line} --out whole", f"{line} --out troubled", "finetune --resume --out troubled"
    on_ranks(2, *lines, trouble="signal.raise_signal(signal.SIGINT)", status=128 + signal.SIGINT)
    assert_same_run("troubled", "whole")
    # The ranks have the same row, so only their masks can tell their last losses apart.
    assert Path("loss-0").read_text() != Path("loss-1").read_text()


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("raise MemoryError", "zgrad: rank 1: out of memory"),
        ("1 / 0", "ZeroDivisionError"),
        ("os.kill(os.getpid(), signal.SIGKILL)", ""),
    ],
)
def test_a_failing_rank_ends_the_job_and_leaves_a_whole_checkpoint(command, trouble, message):
    line = f"{TRAIN} --steps 6 --save-every 2"
    done = on_ranks(2, f"{line} --out troubled", trouble=trouble, status=None)
    assert message in done.stderr
    assert zgrad.load("troubled/checkpoints/step-000004.safetensors")["step"] == 4
    command("train --resume --out troubled")
    command(f"{line} --out whole")
    assert_same_losses("troubled", "whole")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train --data absent.txt", "absent.txt: No such file"),
        (f"{TRAIN} --out fox.txt", "fox.txt"),  # which only the leader finds out
    ],
)
def test_a_mistake_is_one_line(line, cause):
    done = on_ranks(3, line, status=2)
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)
    assert cause in done.stderr


@pytest.mark.parametrize(("mistaken", "where"), [("01", ""), ("1", "rank 1: ")])
def test_a_bad_environment_variable_ends_the_job_in_one_line(mistaken, where):
    """Hosts differ, so a variable may be wrong on only some of them."""
    code = f"""if True:
        import os, sys
        if (os.getenv("PMI_RANK") or os.getenv("OMPI_COMM_WORLD_RANK")) in {mistaken!r}:
            os.environ["ZGRAD_ISA"] = "mmx"
        sys.argv[0] = "zgrad"
        from zgrad import cli
        from zgrad.cli import launch
        launch._PATIENCE = {0.1 if where else 60}
        sys.exit(cli.main())
    """
    done = run_ranks(2, "-c", code, *TRAIN.split())
    (line,) = (line for line in done.stderr.splitlines() if "ZGRAD_ISA" in line)
    assert (done.returncode, line.startswith(f"zgrad: {where}ZGRAD_ISA")) == (2, True)


def test_a_host_without_mpi_says_so_once():
    code = "import sys; sys.modules['mpi4py'] = None; from zgrad import cli; exit(cli.main())"
    done = run_ranks(2, "-c", code, "train")
    (line,) = done.stderr.splitlines()
    assert (done.returncode, 'pip install ".[mpi]"' in line) == (2, True)


def test_a_plain_run_never_imports_mpi(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    command(f"{TRAIN} --steps 1 --shard-optimizer")


def test_int8_rounds_the_weights_that_other_ranks_have_stepped(command):
    line = f"{TRAIN} --width 64 --steps 4 --lr 0.02 --precision int8"
    command(f"{line} --out alone")
    on_ranks(2, f"{line} --out sharded --shard-optimizer")
    losses, expected = ([row["loss"] for row in metrics(name)] for name in ("sharded", "alone"))
    assert losses == pytest.approx(expected, rel=2e-3)
