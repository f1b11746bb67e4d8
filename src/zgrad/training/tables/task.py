"""Predicting a table's column, which holds classes or numbers, from its other columns."""

from collections.abc import Iterable, Iterator

import numpy as np

from zgrad.backends.storage import Array
from zgrad.compiler.wrappers import compile
from zgrad.core.tensor import Tensor
from zgrad.models.tables.config import TableConfig
from zgrad.models.tables.model import TableModel
from zgrad.nn import Module
from zgrad.training import ranks
from zgrad.training.batches import Batch
from zgrad.training.examples import Example
from zgrad.training.report import views
from zgrad.training.tables import baselines
from zgrad.training.tables.calibration import calibrate, calibration_rows
from zgrad.training.tables.explaining import effects
from zgrad.training.tables.outputs import ROWS_AT_ONCE, predicted, summed_loss, targets_of
from zgrad.training.tables.rows import Rows
from zgrad.training.tasks import metrics
from zgrad.training.tasks.labels import Thresholds
from zgrad.training.tasks.task import Objective, Scores

_EXPLAINED_ROWS = 1000  # for the columns' importance


def _loss(embeddings: Module, members: Module, inputs: Iterable[Tensor], targets: Tensor) -> Tensor:
    """It is not given the whole model, whose config the compiler would have to search."""
    return summed_loss(members(embeddings(*inputs)), targets)


class TableTask(Objective):
    """An example is only the number of a row: among `training`, or among `scored` for scores."""

    counted = "rows"

    def __init__(
        self,
        config: TableConfig,
        training: Rows,
        scored: Rows,
        threshold: str | None = None,
        calibrates: bool = False,
    ) -> None:
        """In training, a validation first `calibrates` the weights that it scores."""
        self._config, self._training, self._scored = config, training, scored
        self._sample = calibration_rows(config, training) if calibrates else None
        self._thresholds, self._loss = Thresholds(threshold, config.labels), compile(_loss)
        self.unit = "nats a row" if config.labels else "of the target's variance"
        self.tracked = ("accuracy", "auc") if config.labels else ("rmse", "r2")

    def tokens(self, batch: Batch) -> int:
        return len(batch)

    def size(self, batch: Batch) -> int:
        return len(batch)

    def loss(self, model: TableModel, batch: Batch, divisor: float) -> Tensor:
        rows = self._training.of(batch)
        targets = targets_of(self._config, rows)
        total: Tensor = self._loss(model.embeddings, model.members, rows.inputs(), targets)
        return total / divisor

    def scores(self, model: TableModel, batches: Iterable[Batch]) -> Scores:
        if self._sample is not None:
            calibrate(model, self._sample)
        found = [np.empty((0, 1 + max(len(self._config.labels), 1)))]
        for batch in batches:
            outputs = predicted(model, self._scored.of(batch), len(batch))
            found.append(np.hstack([[[example.row] for example in batch], outputs]))
        whole = ranks.gathered(np.concatenate(found))
        outputs = whole[np.argsort(whole[:, 0]), 1:]
        return self._scores(outputs) | {"views": lambda: self._views(model, outputs)}

    def shown(self, example: Example) -> Iterator[tuple[str, str]]:
        texts, labels = self._training.texts(example.row, self._config.columns), self._config.labels
        (target,) = self._training.of([example]).targets
        yield "reads", "; ".join(f"{name}: {text}" for name, text in texts.items())
        yield "learns", labels[target] if labels else f"{target:.15g}"

    def _scores(self, outputs: Array) -> Scores:
        truth, labels = self._scored.targets, self._config.labels
        if not labels:
            scores = metrics.regression(truth, outputs[:, 0])
            return {"loss": (scores["rmse"] / self._config.spread) ** 2, **scores}
        chances = np.maximum(outputs[np.arange(len(truth)), truth], np.finfo(float).tiny)
        scores = metrics.classification(truth, outputs, labels, self._thresholds.chosen(outputs))
        return {"loss": -float(np.log(chances).mean()), **scores}

    def _views(self, model: TableModel, outputs: Array) -> Iterator[views.View]:
        config, rows = self._config, self._scored
        models = {
            "constant": baselines.constant(config, rows),
            "linear": baselines.linear(config, self._training, rows),
            "trained model": outputs,
        }
        scored, names = map(self._scores, models.values()), ("loss", *self.tracked)
        lines = [[x, *map(scores.get, names)] for x, scores in zip(models, scored, strict=True)]
        yield views.Table("Beside two baselines", ("model", *names), lines)
        yield self._importance(model)
        numbers = np.arange(len(rows))
        if config.labels:
            yield from views.of_classifier(config.labels, rows.targets, outputs, numbers)
        else:
            yield from views.of_regressor(rows.targets, outputs[:, 0], numbers)

    def _importance(self, model: TableModel) -> views.Bars:
        config, was_training = self._config, model.training
        pieces = self._scored.sample(_EXPLAINED_ROWS).pieces(ROWS_AT_ONCE)
        found = [effects(model.eval(), x, x.targets if config.labels else None) for x in pieces]
        model.train(was_training)
        sizes = np.abs(np.concatenate(found)).mean(0)
        return views.Bars(
            f"Importance: the mean effect on the {'log-odds' if config.labels else 'score'}",
            {config.columns[n]: float(sizes[n]) for n in np.argsort(-sizes, kind="stable")},
        )
