"""`kill -9` at any moment loses no run. `--kills N` says how many moments to try."""

import random
import shutil
import signal
from pathlib import Path

import pytest
import victim
from run_checks import assert_same_run

from helpers import TINY, run_python

STORED = Path(__file__).parents[1] / "stored/version-1"
LENGTH = "--steps 6 --save-every 2 --eval-every 3"
COMMANDS = [
    f"train --data fox.txt {TINY} {LENGTH}",
    f"finetune --model decoder --data chats.jsonl --batch-size 2 --lora-dropout 0.2 {LENGTH}",
    "finetune --resume --save-every 1",  # of a stored run, so the kill is its second
]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("kill", range(metafunc.config.getoption("kills")))


@pytest.mark.heavy
def test_a_killed_run_resumes_bit_for_bit(command, kill):
    line = COMMANDS[kill % len(COMMANDS)]
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    if "--resume" in line:
        shutil.copytree("lora", "whole")
        shutil.copytree("lora", "killed")

    # Every line is as likely as any other, so those that start a run get their turn too.
    visits, draws = victim.traced_command(f"{line} --out whole".split()), random.Random(kill)
    place = draws.choice(sorted(visits))
    moment = *place, draws.randint(1, visits[place])
    killed = run_python(victim.__file__, *moment, *line.split(), "--out", "killed")
    assert killed.returncode == -signal.SIGKILL, (moment, killed.stderr)

    if Path("killed/run.json").exists():
        command(f"{line.split()[0]} --resume --out killed")
    else:
        command(f"{line} --resume --out killed")
    assert_same_run("killed", "whole")
    assert {path.name for path in Path("killed").rglob(".*")} == {".lock"}
