import pickle

import numpy as np
import pytest

import zgrad
from zgrad.tabular import Classifier, Regressor

SMALL = {"members": 2, "width": 16}


@pytest.mark.always
def test_labels_keep_their_type_and_the_model_survives_pickling(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = np.random.default_rng(0).normal(size=(300, 3))
    y = 10 * (X[:, 0] > 0) + 20 * (X[:, 1] > 0)
    state = zgrad.get_rng_state()
    model = Classifier(epochs=25, **SMALL).fit(X, y)
    assert (model.classes_.tolist(), model.n_features_in_) == ([0, 10, 20, 30], 3)
    assert model.score(X, y) > 0.9
    assert model.predict_proba(X).sum(1) == pytest.approx(1)
    assert (pickle.loads(pickle.dumps(model)).predict_proba(X) == model.predict_proba(X)).all()
    assert zgrad.get_rng_state().equal(state)
    assert (capsys.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])


def test_only_the_seed_changes_the_model():
    X = {"a": np.arange(60) % 7, "b": list("xyz") * 20, "c": np.linspace(0, 1, 60) ** 2}
    y = X["a"] * X["c"]

    def fitted(X, threads=1, **more):
        zgrad.set_num_threads(threads)
        return Regressor(epochs=3, **more).fit(X, y).predict(X).tolist()

    assert fitted(X) == fitted(dict(reversed(X.items())), threads=3) != fitted(X, random_state=1)


@pytest.mark.heavy
def test_a_rare_class_gets_its_true_probability():
    draws = np.random.default_rng(0)
    X = draws.normal(size=(30_000, 4))
    truth = 1 / (1 + np.exp(5.5 - 1.5 * X[:, 0]))  # about 1%
    y = draws.random(len(X)) < truth
    found = Classifier(epochs=6, members=8, width=32).fit(X, y).predict_proba(X)[:, 1]
    assert found.mean() == pytest.approx(y.mean(), rel=0.04)
    for rows in (found > 0.05, (found > 0.005) & (found < 0.05)):
        assert found[rows].mean() == pytest.approx(truth[rows].mean(), rel=0.25)


def test_columns_by_place_and_a_giveaway():
    y = np.arange(80) % 2
    X = np.stack([np.arange(80) % 5, y, np.arange(80) % 3], 1)
    with pytest.warns(UserWarning, match="'x1' gives the target away"):
        Classifier(epochs=1, **SMALL).fit(X, y)
    config = Classifier(epochs=1, ignore=[1], categorical=[2], **SMALL).fit(X, y).model_.config
    assert (config.numbers, config.categories) == (["x0"], ["x2"])


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: Classifier().predict([[1]]), "not fitted"),
        (lambda: Classifier().fit([[1], [2]], [1, 1]), "1 class"),
        (lambda: Classifier().fit([[1], [2]], [0.5, 1]), "continuous"),
        (lambda: Classifier().fit([[1], [2]], ["a", None]), "None in row 1"),
        (lambda: Regressor().fit([[1], [2]], [1, np.inf]), "inf in row 1"),
        (lambda: Regressor().fit([[1], [2]], [1, 2, 3]), "2 rows, but y has 3"),
        (lambda: Regressor().fit([[1], [1]], [1, 2]), "no column left"),
        (lambda: Regressor(width=0).fit([[1], [2]], [1, 2]), "width must be greater"),
        (lambda: Regressor().set_params(depth=2), "not a parameter"),
    ],
)
def test_mistakes(act, message):
    with pytest.raises(ValueError, match=message):
        act()
