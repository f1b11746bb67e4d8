"""Full disks, damaged checkpoints, too little memory, and threads."""

import io
import math
import os
import resource
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from run_checks import assert_same_run

import zgrad
from helpers import TINY, metrics, run_python
from zgrad.formats import files, state
from zgrad.formats.run_folder import RunFolder
from zgrad.training import from_scratch
from zgrad.training.data.corpus import Corpus, read_texts
from zgrad.training.engine.loop import MemoryOptions, Trainer
from zgrad.training.options import TrainOptions
from zgrad.training.settings import TrainDescription

STORED = Path(__file__).parents[1] / "stored/version-1"
TRAIN = f"train --data fox.txt {TINY} --steps 6 --save-every 2"
FINETUNE = "finetune --model decoder --data chats.jsonl --steps 2"


@contextmanager
def disk_full_past(size):
    """The system writes what fits of a file, and then fails, as it does on a full disk."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def flip_a_bit(path, data):
    """The first of these bytes in the file."""
    contents = bytearray(Path(path).read_bytes())
    contents[contents.index(data.detach().numpy().astype("<f4").tobytes())] ^= 1
    Path(path).write_bytes(contents)


@pytest.mark.parametrize(("room", "file"), [(20, "metrics.jsonl"), (5000, "step-000004")])
def test_a_run_resumes_after_a_full_disk(command, monkeypatch, room, file):
    command(f"{TRAIN} --out whole")
    with monkeypatch.context() as patch, ExitStack() as full:

        def log_and_fill(self, row, log=RunFolder.log):
            log(self, row)
            if row["step"] == 3:
                full.enter_context(disk_full_past(self.metrics_file.stat().st_size + room))

        patch.setattr(RunFolder, "log", log_and_fill)
        last_line = command(f"{TRAIN} --out run", status=2).err.splitlines()[-1]
    assert file in last_line
    assert "--resume" in last_line
    assert os.listdir("run/checkpoints") == ["step-000002.safetensors"]
    command("train --resume --out run")
    assert_same_run("run", "whole")


@pytest.mark.parametrize("size", [0, 2000], ids=["run.json", "the tokenizer"])
def test_a_run_that_had_no_room_to_begin_starts_again(command, size):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    command(f"{FINETUNE} --out whole")
    with disk_full_past(size):
        assert "zgrad: run/" in command(f"{FINETUNE} --out run", status=2).err
    assert "repeat its first command" in command("finetune --resume --out run", status=2).err
    command(f"{FINETUNE} --resume --out run")
    assert_same_run("run", "whole")


def test_only_a_killed_runs_model_folder_is_replaced(command, monkeypatch):
    def die_before_run_json(source, target, rename=files.rename):
        if target.name == "run.json":
            raise KeyboardInterrupt
        rename(source, target)

    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    shutil.copytree("decoder", "mine/pretrained")
    for _ in range(2):
        assert "already exists" in command(f"{FINETUNE} --out mine", status=2).err
    assert Path("mine/pretrained/model.safetensors").exists()

    with monkeypatch.context() as patch:
        patch.setattr(files, "rename", die_before_run_json)
        command(f"{FINETUNE} --out run", status=130)
    assert Path("run/pretrained").exists()
    command(f"{FINETUNE} --resume --out run")


@pytest.mark.parametrize("kind", ["hf", "peft", "gguf"])
def test_an_export_is_whole_or_absent(command, kind):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    command(f"export lora --format {kind} --to whole")
    largest = max(p.stat().st_size for p in [*Path().glob("whole/*")] or [Path("whole")])
    before = set(os.listdir())
    for size in (0, largest // 2, largest - 1):
        with disk_full_past(size):
            error = command(f"export lora --format {kind} --to out", status=2).err
        assert error.startswith("zgrad: out: ")
        assert set(os.listdir()) == before


@pytest.mark.parametrize("kind", ["hf", "peft", "gguf"])
def test_an_export_clears_away_a_killed_ones_draft_and_no_other(command, monkeypatch, kind):
    def die(_path):
        raise KeyboardInterrupt

    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    name, other = "long" * 20, "long" * 21
    with monkeypatch.context() as patch:
        patch.setattr(files, "sync", die)
        patch.setattr(files, "remove", lambda _path: None)
        command(f"export lora --format {kind} --to {other}", status=130)
        (others_draft,) = Path().glob(".*.tmp")
        command(f"export lora --format {kind} --to {name}", status=130)
    assert len(list(Path().glob(".*.tmp"))) == 2
    command(f"export lora --format {kind} --to {name}")
    assert list(Path().glob(".*.tmp")) == [others_draft]


def test_a_failed_save_keeps_the_old_file(tmp_path):
    zgrad.save([1], tmp_path / "state")
    with disk_full_past(999), pytest.raises(OSError, match="state"):
        zgrad.save(zgrad.ones(999), tmp_path / "state")
    assert (os.listdir(tmp_path), zgrad.load(tmp_path / "state")) == (["state"], [1])


def test_contents_reach_the_disk_before_their_name_does(tmp_path, monkeypatch):
    target, synced = tmp_path / "model", []
    monkeypatch.setattr(os, "fsync", lambda x: synced.append((os.fstat(x).st_ino, target.exists())))
    with files.new_folder(target) as draft:
        (draft / "weights").write_text("1")
    file, folder, parent = (path.stat().st_ino for path in (target / "weights", target, tmp_path))
    assert synced == [(file, False), (folder, False), (parent, True)]


@pytest.mark.heavy
def test_no_flipped_bit_changes_a_checksummed_state_unnoticed():
    original, file = {"w": zgrad.tensor([[1.5, -2]]), "n": zgrad.tensor([7]), "lr": 3}, io.BytesIO()
    state.write(original, file, checksummed=True)
    for bit in range(8 * file.tell()):
        damaged = bytearray(file.getvalue())
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            loaded = zgrad.load(io.BytesIO(damaged))
        except ValueError:
            continue
        assert repr(loaded) == repr(original)
        assert bit // 8 < file.tell() - 16, "a tensor's bytes are all checked"


def test_a_flipped_bit_costs_only_the_steps_since_the_checkpoint_before(command):
    command(f"{TRAIN} --out whole")
    expected = command("eval whole --data fox.txt").out
    shutil.copytree("whole", "run")
    newest = "run/checkpoints/step-000006.safetensors"
    checkpoint = zgrad.load(newest)

    flip_a_bit(newest, checkpoint["optimizer"]["state"][1]["exp_avg"])
    assert command("eval run --data fox.txt").out == expected, "it reads only the weights"
    with pytest.warns(UserWarning, match="exp_avg' is damaged.*the checkpoint before it"):
        command("train --resume --out run")
    assert_same_run("run", "whole")

    flip_a_bit(newest, checkpoint["model"]["lm_head.weight"])
    with pytest.warns(UserWarning, match="lm_head.weight' is damaged"):
        assert command("eval run --data fox.txt").out != expected
    os.remove("run/checkpoints/step-000004.safetensors")
    assert "no checkpoint before it" in command("train --resume --out run", status=2).err


@pytest.mark.parametrize(
    "line", [b'\0\0\0"step": 7}', b'{"step": "3"}', b'{"step": 3, "loss": "x"}']
)
def test_a_damaged_line_of_metrics_does_not_stop_a_resume(command, line):
    command(f"{TRAIN} --out run")
    with open("run/metrics.jsonl", "ab") as file:
        file.write(line + b"\n")
    with pytest.warns(UserWarning, match="line 7"):
        command("train --resume --out run")
    assert len(metrics("run")) == 6


def test_a_run_waits_for_a_dying_one_to_let_go(tmp_path, monkeypatch):
    with ExitStack() as dying:
        dying.enter_context(RunFolder(tmp_path).locked())
        waits = []
        monkeypatch.setattr("time.sleep", lambda _: waits.append(dying.close()))
        with RunFolder(tmp_path).locked():
            assert len(waits) == 1


def test_runs_that_start_together_get_a_folder_each(tmp_path):
    first, second = (RunFolder.numbered(tmp_path / "runs", "train").path for _ in range(2))
    assert (first.name, second.name) == ("train", "train-2")


@pytest.mark.heavy
def test_running_out_of_memory_is_a_memory_error_and_one_line(tmp_path):
    code = f"""
import resource, zgrad, zgrad.cli.commands
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (100 << 20),) * 2)
x, hoard = zgrad.ones(1000, 1000, requires_grad=True), []
try:
    while True:
        hoard.append(x.exp())
except MemoryError:
    hoard.clear()
bytearray(20 << 20)  # zgrad's cache must not have kept it all
print((x @ x)[0, 0].item())
raise SystemExit(zgrad.cli.main("train --steps 1 --batch-size 100 --out {tmp_path}".split()))
"""
    done = run_python("-c", code)
    assert (done.returncode, done.stdout) == (2, "1000.0\n")
    assert done.stderr.splitlines()[-1].startswith("zgrad: ")
    assert "memory" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


@pytest.mark.heavy
def test_threads_each_train_a_model_as_they_would_alone(command):
    corpus, given = Corpus(read_texts("fox.txt", None)), TrainOptions()
    command(f"{TRAIN} --out described")
    described = RunFolder(Path("described")).read(None, TrainDescription.of)
    modes = ["off", "off", "sim-z16", "sim-z17"]
    zgrad.set_num_threads(2)

    def trainers(name):
        folders = [RunFolder.numbered(Path(), name) for _ in modes]
        jobs = (from_scratch._job(described, corpus, given) for _ in modes)
        return [Trainer(*job[:5], x, MemoryOptions()) for job, x in zip(jobs, folders, strict=True)]

    def train(trainer, mode, in_step):
        with zgrad.backends.nnpa.offload(mode):
            for row in trainer.run():
                assert math.isfinite(row["loss"])
                in_step.wait(60)
        return trainer.folder.path

    alone = list(map(train, trainers("alone"), modes, [threading.Barrier(1)] * 4))
    with ThreadPoolExecutor(4) as pool:
        together = pool.map(train, trainers("together"), modes, [threading.Barrier(4)] * 4)
    for pair in zip(together, alone, strict=True):
        assert_same_run(*pair)
