"""Signals, lost terminals, launchers and cgroups."""

import os
import signal
import sys
from contextlib import contextmanager

import pytest

from helpers import TINY, metrics, run_python
from launching import mpiexec, run_ranks
from zgrad.backends.simd.cpu_limits import cpu_quotas
from zgrad.cli import finetune
from zgrad.cli.arguments import Parser
from zgrad.distributed.launcher import launched, may_have_peers
from zgrad.formats.run_folder import RunFolder
from zgrad.training.engine.memory import memory_limit

TRAIN = f"train --data fox.txt {TINY} --steps 4 --out run"


@contextmanager
def disposition(number, handler):
    usual = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, usual)


@pytest.fixture
def at_step_2(monkeypatch):
    def arrange(event):
        def log_and_act(self, row, log=RunFolder.log):
            log(self, row)
            if row["step"] == 2:
                event()

        monkeypatch.setattr(RunFolder, "log", log_and_act)

    return arrange


@pytest.mark.parametrize("name", ["HUP", "QUIT", "TERM", "USR1", "USR2", "XCPU", "ALRM", "RTMIN"])
def test_a_signal_saves_the_run_even_if_it_comes_twice(command, at_step_2, name):
    number = getattr(signal, f"SIG{name}")
    at_step_2(lambda: [signal.raise_signal(number) for _ in range(2)])
    with disposition(number, signal.SIG_DFL):
        assert "after step 2" in command(TRAIN, status=128 + number).err
    assert os.listdir("run/checkpoints") == ["step-000002.safetensors"]


def test_an_ignored_hangup_stops_nothing(command, at_step_2):
    at_step_2(lambda: signal.raise_signal(signal.SIGHUP))
    with disposition(signal.SIGHUP, signal.SIG_IGN):
        command(TRAIN)
    assert len(metrics("run")) == 4


@pytest.mark.parametrize(
    ("connect", "number"),
    [(os.pipe, signal.SIGPIPE), (os.openpty, signal.SIGHUP)],
    ids=["pipe", "terminal"],
)
def test_a_run_is_saved_when_its_output_has_gone(command, at_step_2, monkeypatch, connect, number):
    def leave():
        os.close(far_end)
        if number == signal.SIGHUP:
            signal.raise_signal(number)
        print("progress", file=sys.stderr)

    far_end, near_end = connect()
    at_step_2(leave)
    with open(near_end, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        with disposition(signal.SIGHUP, signal.SIG_DFL):
            command(TRAIN, status=128 + number)
    assert os.listdir("run/checkpoints") == ["step-000002.safetensors"]


@pytest.mark.parametrize(
    ("variables", "ranks", "asks_mpi"),
    [
        ("", 1, False),
        ("PMI_RANK=0 PMI_SIZE=1", 1, False),
        ("PMI_ID=0 MPI_LOCALNRANKS=1", 1, True),  # -pmi-port, with a rank on each host
        ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=3", 3, True),
        ("PMIX_RANK=0", 1, True),
        ("PMIX_RANK=2", 3, True),
        ("SLURM_PROCID=0 SLURM_NTASKS=4", 1, False),  # a batch script
        ("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4", 4, True),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0", 1, False),
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 PMI_RANK=0 PMI_SIZE=1", 1, False),
        ("RANK=0 WORLD_SIZE=2 PMI_RANK=0 PMI_SIZE=1", 2, True),  # torchrun, once on each host
        ("RANK=8", 1, False),
    ],
)
def test_each_launchers_variables_are_read(monkeypatch, variables, ranks, asks_mpi):
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
    assert (launched().ranks, may_have_peers()) == (ranks, asks_mpi)


def test_ranks_that_mpi_cannot_join_are_refused(command):
    mpiexec(1)
    done = run_python("-m", "zgrad", *TRAIN.split(), SLURM_STEP_NUM_TASKS="2", SLURM_PROCID="0")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "SLURM_STEP_NUM_TASKS=2" in done.stderr
    assert not os.path.exists("run")


def test_a_command_that_ranks_cannot_share_is_refused(command, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "WORLD_SIZE=2" in command("predict run --data fox.txt", status=2).err


def test_ranks_that_are_not_told_their_count_make_one_run(command):
    script = (
        "import os, sys; from zgrad import cli, training; training.from_scratch.SAMPLE_TOKENS = 2\n"
        "from zgrad.distributed import launcher; launcher._MPI_SIZES = ()\n"
        "os.environ.pop('MPI_LOCALNRANKS', None); sys.exit(cli.main(sys.argv[1:]))"
    )
    done = run_ranks(2, "-c", script, *TRAIN.split()[:-2])
    assert "2 ranks" in done.stderr
    assert os.listdir("runs") == ["train"]


def machine(root, membership, mounts, files):
    tree = {"proc/self/cgroup": membership, "proc/self/mountinfo": mounts, **files}
    for name, text in tree.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("membership", "mounts", "folder"),
    [
        ("3:cpuacct,cpu:/a/b", "", "sys/fs/cgroup/cpu,cpuacct/a"),
        ("3:cpu,cpuacct:/a/b", "", "sys/fs/cgroup/cpuacct,cpu/a/b"),
        ("3:cpu,cpuacct:/a/b\n2:cpuset:/c", "", "sys/fs/cgroup/cpu/a"),
        ("3:cpu:/box/a", "9 1 0:2 /box /groups rw shared:1 - cgroup none rw,cpu", "groups/a"),
    ],
)
def test_a_quota_counts_wherever_its_controller_is_mounted(tmp_path, membership, mounts, folder):
    files = {f"{folder}/cpu.cfs_quota_us": 300, f"{folder}/cpu.cfs_period_us": 100}
    assert list(cpu_quotas(machine(tmp_path, membership, mounts, files))) == [3]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/memory.high": 500, "a/memory.max": "max", "a/b/memory.max": 900}),
        ("0::/a", {"a/memory.high": "max", "a/memory.max": 500}),
        ("5:memory,blkio:/a", {"blkio,memory/a/memory.limit_in_bytes": 500}),
        ("5:memory:/a", {"memory/memory.stat": "cache 7\nhierarchical_memory_limit 500"}),
    ],
)
def test_every_limit_on_memory_counts(tmp_path, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    assert memory_limit(machine(tmp_path, membership, "", files)).bytes == 500


def test_a_resumed_run_that_reads_no_file_takes_no_encoding(command):
    command(f"train {TINY} --steps 1 --out run")
    assert "--encoding" in command("train --resume --out run --encoding cp1252", status=2).err


def test_a_flag_that_takes_a_list_keeps_all_that_it_is_given():
    finetune.add_arguments(parser := Parser())
    args = parser.parse_args(["--lora-targets", "q_proj", "--lora-targets", "v_proj"])
    assert args.lora_targets == ["q_proj", "v_proj"]
