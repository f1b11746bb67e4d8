"""Estimators that train as `zgrad train --target` does, but keep no run folder."""

import inspect
import math
import re
import tempfile
import warnings
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike

from zgrad.backends.storage import Array
from zgrad.core.arguments import arguments_in
from zgrad.data.columns import read_table_like
from zgrad.formats.run_folder import RunFolder
from zgrad.models.tables.model import TableModel
from zgrad.training.engine import fitting
from zgrad.training.engine.loop import Diverged
from zgrad.training.options import TrainOptions
from zgrad.training.settings import Offload
from zgrad.training.tables import job, preparing
from zgrad.training.tables.measuring import giveaways
from zgrad.training.tables.outputs import predicted
from zgrad.training.tables.rows import Rows
from zgrad.training.tasks import metrics

if TYPE_CHECKING:
    from typing_extensions import Self

Columns = Sequence[str | int] | None


class NotFittedError(ValueError, AttributeError):
    """Both, as scikit-learn's is."""


class _Estimator:
    _estimator_type: ClassVar[str]

    def __init__(
        self,
        *,
        members: int | None = None,
        layers: int | None = None,
        width: int | None = None,
        dropout: float | None = None,
        epochs: float | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        patience: int | None = None,
        precision: str | None = None,
        validation_share: float | None = None,
        categorical: Columns = None,
        numeric: Columns = None,
        ignore: Columns = None,
        group_column: str | int | None = None,
        time_column: str | int | None = None,
        missing: Sequence[str] | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        random_state: int | None = 0,
    ) -> None:
        vars(self).update(arguments_in(locals()))

    def __repr__(self) -> str:
        usual = inspect.signature(_Estimator).parameters
        given = (f"{k}={x!r}" for k, x in self.get_params().items() if x is not usual[k].default)
        return f"{type(self).__name__}({', '.join(given)})"

    def __sklearn_tags__(self) -> Any:
        """Only scikit-learn calls this, so it is there to be imported."""
        from sklearn import utils

        kind = self._estimator_type
        return utils.Tags(
            estimator_type=kind,
            target_tags=utils.TargetTags(required=True),
            input_tags=utils.InputTags(allow_nan=True, categorical=True, string=True),
            **{f"{kind}_tags": getattr(utils, f"{kind.title()}Tags")()},
        )

    def get_params(self, deep: bool = True) -> dict[str, Any]:  # noqa: ARG002
        """The constructor's arguments, by name.

        Args:
            deep: Whether to add those of inner estimators, of which there are none.

        Example:
            >>> zgrad.tabular.Classifier(width=64).get_params()["width"]
            64
        """
        return {name: getattr(self, name) for name in inspect.signature(_Estimator).parameters}

    def set_params(self, **params: Any) -> "Self":
        """Change the constructor's arguments for the next `fit`, and return the estimator.

        Args:
            **params: The new values, by name.

        Example:
            >>> zgrad.tabular.Regressor().set_params(epochs=5)
            Regressor(epochs=5)
        """
        for name in params.keys() - (known := self.get_params()).keys():
            raise ValueError(f"{name!r} is not a parameter; there are {', '.join(known)}")
        vars(self).update(params)
        return self

    def _options(self, table: Any) -> TrainOptions:
        """A column may be given by its place."""

        def name_of(column: str | int) -> str:
            if isinstance(column, str):
                return column
            return str(table.columns[column]) if hasattr(table, "columns") else f"x{column}"

        options = self.get_params()
        for name in ("categorical", "numeric", "ignore"):
            if options[name] is not None and not isinstance(options[name], str):
                options[name] = list(map(name_of, options[name]))
        for name in ("group_column", "time_column"):
            options[name] = None if options[name] is None else name_of(options[name])
        options["seed"] = options.pop("random_state")
        return TrainOptions.given(options)

    def _fit(self, data: Any, answers: Array, labels: list[str]) -> None:
        given = self._options(data)
        source = job.source_of(given)
        table = preparing.read_columns(data, source)
        if len(table) != len(answers):
            raise ValueError(f"X has {len(table):,} rows, but y has {len(answers):,}")
        with fitting.as_a_command(), tempfile.TemporaryDirectory() as scratch:
            is_known, seed = np.ones(len(table), bool), given.seed or 0
            split = preparing.split_table(table, source, answers, is_known, labels, seed)
            config = job.config_of(split, source, given)
            for name in giveaways(split.training, config):
                warnings.warn(f"{job.giveaway(name)}, name it in `ignore`", stacklevel=3)
            own = job.job_of(split, config, job.settings_of(split, given), Offload())
            trainer = fitting.trainer_of(own, given, RunFolder(Path(scratch)), None)
            try:
                self.n_iter_ = sum(1 for _ in trainer.run())
            except Diverged as error:
                raise ValueError(f"{error}; give a lower lr") from None
            trainer.conclude()
        own.model.zero_grad()
        self._inputs, self._reading, self.model_ = split.inputs, source.reading, own.model.eval()
        self.n_features_in_ = len(split.inputs.columns)
        vars(self).pop("feature_names_in_", None)
        if split.inputs.has_names:
            self.feature_names_in_ = np.array([x.name for x in split.inputs.columns], object)

    def _outputs(self, data: Any) -> Array:
        if not hasattr(self, "model_"):
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        table = read_table_like(data, self._inputs, self._reading)
        return predicted(cast(TableModel, self.model_), Rows.taken_from(table, self._inputs))


def _vector(y: ArrayLike) -> Array:
    values = np.asarray(y)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"y should be a 1d array with a value for each row, got {values.shape}")
    if values.dtype.kind in "fO":
        for row, value in enumerate(values.tolist()):
            if not isinstance(value, str) and not (
                isinstance(value, Real) and math.isfinite(value)
            ):
                raise ValueError(f"y has {value!r} in row {row}, but each row needs a value")
    return values


class Classifier(_Estimator):
    """Predicts a class from a table's columns, with scikit-learn's conventions.

    A table `X` is a 2-D array, a data frame, or a list of lists or of dicts. It may hold numbers,
    texts, dates and missing values. A column is given by its name or its place. Each argument is
    the flag of `zgrad train` with the same name, and None leaves it to its default.

    Args:
        members: The size of the ensemble.
        layers: Its hidden layers.
        width: Their width.
        dropout: The share of their outputs that training drops.
        epochs: The most passes over the rows.
        batch_size: The rows in a step.
        lr: The peak learning rate.
        weight_decay: AdamW's.
        patience: The validations without a new best after which training stops.
        precision: Of the training steps' matmuls: "fp32", "bf16" or "int8".
        validation_share: The share of the rows that is held out, to choose the best step.
        categorical: Columns to read as categories.
        numeric: Columns to read as numbers.
        ignore: Columns to leave out.
        group_column: Rows that agree in this column are held out together.
        time_column: The latest rows by this column are held out.
        missing: Texts that stand for no value.
        decimal: The decimal mark of texts, where it is in doubt.
        date_order: That of dates in doubt: "dmy", "mdy" or "ymd".
        random_state: The seed. None is the same as 0.

    Example:
        >>> X = [{"amount": n % 50, "shop": "abc"[n % 3]} for n in range(150)]
        >>> y = ["fraud" if x["amount"] > 25 and x["shop"] != "a" else "fine" for x in X]
        >>> model = zgrad.tabular.Classifier(epochs=20).fit(X, y)
        >>> model.predict([{"amount": 45, "shop": "b"}, {"amount": 3, "shop": "new"}]).tolist()
        ['fraud', 'fine']
    """

    _estimator_type = "classifier"

    def fit(self, X: Any, y: ArrayLike) -> "Self":
        """Train a new model, and return the estimator. Its `classes_` are then the sorted labels.

        Args:
            X: The table.
            y: A label for each row.

        Example:
            >>> zgrad.tabular.Classifier(epochs=1).fit([[1], [2], [3], [4]], [7, 7, 9, 9]).classes_
            array([7, 9])
        """
        classes, answers = np.unique(_vector(y), return_inverse=True)
        if classes.dtype.kind == "f" and (classes != classes.round()).any():
            raise ValueError("y is continuous, so it has no classes; use a Regressor")
        if not 2 <= len(classes) <= preparing.MOST_CLASSES:
            raise ValueError(
                f"y has {len(classes):,} class{'es' * (len(classes) != 1)}, but must have from 2 to"
                f" {preparing.MOST_CLASSES:,}"
            )
        self._fit(X, answers.astype(np.int16), list(map(str, classes)))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        """The probabilities, of shape (rows, classes) and in the order of `classes_`.

        Args:
            X: A table with the columns that `fit` saw. If they have names, their order is free.

        Example:
            >>> model = zgrad.tabular.Classifier(epochs=1).fit([[1], [2], [3], [4]], [7, 7, 9, 9])
            >>> model.predict_proba([[2.5]]).shape
            (1, 2)
        """
        return self._outputs(X)

    def predict(self, X: Any) -> Array:
        """The likeliest label of each row.

        Args:
            X: A table with the columns that `fit` saw.

        Example:
            >>> model = zgrad.tabular.Classifier().fit([[0], [1]] * 9, ["no", "yes"] * 9)
            >>> model.predict([[1]]).tolist()
            ['yes']
        """
        likeliest = self.predict_proba(X).argmax(1)
        labels: Array = self.classes_[likeliest]
        return labels

    def score(self, X: Any, y: ArrayLike) -> float:
        """The share of the rows whose label it predicts.

        Args:
            X: A table with the columns that `fit` saw.
            y: The true labels.

        Example:
            >>> model = zgrad.tabular.Classifier(epochs=1).fit([[1], [2], [3], [4]], [7, 7, 9, 9])
            >>> model.score([[1], [1]], [7, 9])
            0.5
        """
        return float(np.mean(self.predict(X) == _vector(y)))


class Regressor(_Estimator):
    """Predicts a number from a table's columns. It takes the same arguments as `Classifier`.

    Example:
        >>> X = [[a, b] for a in range(20) for b in range(20)]
        >>> y = [a * b for a, b in X]
        >>> zgrad.tabular.Regressor(epochs=30).fit(X, y).score(X, y) > 0.98
        True
    """

    _estimator_type = "regressor"

    def fit(self, X: Any, y: ArrayLike) -> "Self":
        """Train a new model, and return the estimator.

        Args:
            X: The table.
            y: A number for each row.

        Example:
            >>> zgrad.tabular.Regressor(epochs=1).fit([[1], [2], [3]], [5, 7, 9]).n_features_in_
            1
        """
        self._fit(X, _vector(_vector(y).astype(np.float64)), [])
        return self

    def predict(self, X: Any) -> Array:
        """The number for each row.

        Args:
            X: A table with the columns that `fit` saw. If they have names, their order is free.

        Example:
            >>> model = zgrad.tabular.Regressor(epochs=1).fit([[1], [2], [3]], [5, 7, 9])
            >>> model.predict([[2], [None]]).shape
            (2,)
        """
        return self._outputs(X)[:, 0]

    def score(self, X: Any, y: ArrayLike) -> float:
        """R², the share of the variance of `y` that it explains.

        Args:
            X: A table with the columns that `fit` saw.
            y: The true numbers.

        Example:
            >>> model = zgrad.tabular.Regressor(epochs=1).fit([[1], [2], [3]], [5, 7, 9])
            >>> model.score([[1], [3]], [5, 9]) <= 1
            True
        """
        return float(metrics.regression(_vector(y), self.predict(X))["r2"])


def _share_arguments(source: type, target: type) -> None:
    """So that `help` describes them for both."""
    arguments = re.findall(r"(?s)Args:.*?(?=Example:)", source.__doc__ or "")
    target.__doc__ = (target.__doc__ or "").replace("Example:", "".join([*arguments, "Example:"]))


_share_arguments(Classifier, Regressor)
