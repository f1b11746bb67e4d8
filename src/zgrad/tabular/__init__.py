"""The model for tables, with scikit-learn's interface."""

from zgrad.tabular.estimators import Classifier, Regressor

__all__ = ["Classifier", "Regressor"]
