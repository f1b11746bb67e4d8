"""Logging a run's metrics and settings for TensorBoard or MLflow. No row's text is among them."""

import hashlib
import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zgrad.formats.extras import extra_library
from zgrad.formats.run_folder import Metrics

_SECONDS_BETWEEN_SENDS = 5.0
_LONGEST_PARAMETER = 500  # that any MLflow server takes


class Tracker:
    """Logs nothing. Making one of its subclasses checks all that can be checked before a run."""

    def __init__(self, place: str | None = None) -> None:
        self._place, self._has_failed = place, False

    @contextmanager
    def following(
        self,
        folder: Path,
        parameters: Mapping[str, str],
        step: int,
        is_finished: Callable[[], bool],
    ) -> Iterator[Callable[[Metrics], None]]:
        """Gives a function that logs each step after `step`."""

        def log(metrics: Metrics) -> None:
            found = {k: x for k, x in metrics.items() if x is not None and math.isfinite(x)}
            self._try(self._log, found.pop("step"), found)

        self._try(self._open, folder, parameters, step)
        try:
            yield log
        except BaseException:
            self._try(self._close, "FAILED")
            raise
        self._try(self._close, "FINISHED" if is_finished() else "KILLED")

    def _try(self, action: Callable[..., None], *args: Any) -> None:
        """Hours of training are worth more than their graphs."""
        try:
            if not self._has_failed:
                action(*args)
        except Exception as error:
            self._has_failed = True
            warnings.warn(f"--track has stopped, and the run goes on: {error}", stacklevel=2)

    def _open(self, _folder: Path, _parameters: Mapping[str, str], _step: int, /) -> None: ...
    def _log(self, _step: int, _values: Metrics, /) -> None: ...
    def _close(self, _status: str, /) -> None: ...


class TensorBoard(Tracker):
    def __init__(self, place: str | None) -> None:
        if place and "://" in place:
            raise ValueError("TensorBoard has no server to log to; give --track-to a folder")
        super().__init__(place)
        self._library = extra_library("tensorboard", "tensorboardX")

    def _open(self, folder: Path, parameters: Mapping[str, str], step: int) -> None:
        logs = Path(self._place, folder.resolve().name) if self._place else folder / "tensorboard"
        # A resumed run takes again the steps since its checkpoint.
        self._writer = self._library.SummaryWriter(
            str(logs.resolve()), purge_step=step + 1, flush_secs=_SECONDS_BETWEEN_SENDS
        )
        lines = (f"    {name}: {value!r}" for name, value in parameters.items())  # Markdown's code
        self._writer.add_text("settings", "\n".join(lines), step)
        print(f"Logging for TensorBoard to {logs}", file=sys.stderr)

    def _log(self, step: int, values: Metrics) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)

    def _close(self, _status: str, /) -> None:
        self._writer.close()


class MLflow(Tracker):
    def __init__(self, place: str | None) -> None:
        super().__init__(place or os.environ.get("MLFLOW_TRACKING_URI"))
        # MLflow takes these only from the environment. It would report its use to its makers,
        # refuse a plain folder, and wait for minutes on a server that is down.
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
        self._library = extra_library("mlflow", "mlflow")
        self._waiting: list[Any] = []
        self._sent_at = time.monotonic()
        if self._place:
            try:
                self._connect(self._place)
            except self._library.MlflowException as error:
                raise ValueError(f"cannot log to MLflow: {error}") from None

    def _connect(self, place: str) -> None:
        is_address = ":/" in place or place == "databricks"
        uri = place if is_address else Path(place).resolve().as_uri()
        self._client = client = self._library.MlflowClient(uri)
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "zgrad")
        known = client.get_experiment_by_name(name)
        self._experiment = known.experiment_id if known else client.create_experiment(name)

    def _open(self, folder: Path, parameters: Mapping[str, str], step: int) -> None:
        place = self._place or str(folder.resolve() / "mlruns")
        if not self._place:
            self._connect(place)
        path, client = folder.resolve(), self._client
        key = hashlib.sha256(bytes(path)).hexdigest()
        if step and (earlier := client.search_runs([self._experiment], f"tags.folder = '{key}'")):
            self._run = earlier[0].info.run_id
            client.update_run(self._run, "RUNNING")
        else:
            made = client.create_run(self._experiment, tags={"folder": key}, run_name=path.name)
            self._run, param = made.info.run_id, self._library.entities.Param
            values = [param(name, x[:_LONGEST_PARAMETER]) for name, x in parameters.items()]
            client.log_batch(self._run, params=values)
        print(f"Logging for MLflow to {place.rpartition('@')[2]}", file=sys.stderr)  # no password

    def _log(self, step: int, values: Metrics) -> None:
        metric, now = self._library.entities.Metric, round(time.time() * 1000)
        self._waiting += [metric(name, value, now, step) for name, value in values.items()]
        if time.monotonic() - self._sent_at > _SECONDS_BETWEEN_SENDS:
            self._send()

    def _send(self) -> None:
        self._client.log_batch(self._run, self._waiting)
        self._waiting, self._sent_at = [], time.monotonic()

    def _close(self, status: str) -> None:
        self._send()
        self._client.update_run(self._run, status)


TRACKERS: dict[str, type[Tracker]] = {"tensorboard": TensorBoard, "mlflow": MLflow}
