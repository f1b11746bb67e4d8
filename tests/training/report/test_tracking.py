"""--track."""

import json
import os
import shutil
import struct
from pathlib import Path

import pytest

from helpers import TINY, metrics, run_python
from zgrad.training.report import tracking

pytestmark = pytest.mark.heavy

TRAIN = f"train --data fox.txt {TINY} --steps 4 --save-every 2 --eval-every 2 --out run"
# MLflow is imported in a process of its own, where it cannot tell that it is under test.
WITH_MLFLOW = """
import json, os, sys
for name in [name for name in os.environ if name.startswith(("PYTEST", "MLFLOW", "CI"))]:
    del os.environ[name]
reached = []
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        reached.append(event)
        raise OSError("no network")
sys.addaudithook(refuse)

from zgrad import cli
cli.main(sys.argv[1].split())
os.remove("run/checkpoints/step-000004.safetensors")
cli.main("train --resume --out run --track mlflow".split())

import mlflow
client = mlflow.MlflowClient("run/mlruns")
(run,) = client.search_runs([client.get_experiment_by_name("zgrad").experiment_id])
losses = {x.step: x.value for x in client.get_metric_history(run.info.run_id, "loss")}
telemetry = mlflow.telemetry.get_telemetry_client() is not None
print(json.dumps([run.info.status, run.data.params["steps"], losses, telemetry, reached]))
"""


def events(folder):
    """A record is its length, a checksum, its bytes and another checksum."""
    event = pytest.importorskip("tensorboardX.proto.event_pb2").Event
    for path in sorted(Path(folder).iterdir()):
        data = path.read_bytes()
        while data:
            end = 12 + struct.unpack_from("<Q", data)[0]
            yield event.FromString(data[12:end])
            data = data[end + 4 :]


def test_tensorboard_gets_each_steps_metrics(command):
    pytest.importorskip("tensorboardX")
    for flags, folder in ("", "run/tensorboard"), ("--track-to logs", "logs/run"):
        command(f"{TRAIN} --track tensorboard {flags}")
        logged = {(x.step, v.tag): v.simple_value for x in events(folder) for v in x.summary.value}
        for row in metrics("run"):
            step = row.pop("step")
            assert {name: logged[step, name] for name in row} == pytest.approx(row)
        shutil.rmtree("run")


def test_mlflow_logs_to_the_run_folder_and_reaches_no_host(command):
    done = run_python("-c", WITH_MLFLOW, f"{TRAIN} --track mlflow", cwd=os.getcwd())
    assert done.returncode == 0, done.stderr
    losses = {str(row["step"]): row["loss"] for row in metrics("run")}
    assert json.loads(done.stdout.splitlines()[-1]) == ["FINISHED", "4", losses, False, []]
    assert sorted(os.listdir()) == ["fox.txt", "run"]


def test_a_tracker_that_fails_does_not_end_the_run(command, monkeypatch):
    class Failing(tracking.Tracker):
        def _log(self, step, values):
            raise ConnectionError("the server has gone")

    monkeypatch.setitem(tracking.TRACKERS, "mlflow", Failing)
    with pytest.warns(UserWarning, match="the run goes on: the server has gone") as warned:
        command(f"{TRAIN} --track mlflow")
    assert (len(warned), len(metrics("run"))) == (1, 4)


def test_a_tracker_that_cannot_work_is_refused_before_the_run_starts(command):
    assert "no --track" in command(f"{TRAIN} --track-to logs", status=2).err
    assert "a folder" in command(f"{TRAIN} --track tensorboard --track-to s3://a", status=2).err
    assert not Path("run").exists()
