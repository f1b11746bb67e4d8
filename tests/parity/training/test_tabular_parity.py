"""The table model against the tabm package and ONNX Runtime, and inside scikit-learn."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import tabm
import torch
from onnx_runtime import assert_compilable
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from table_data import payments

import zgrad
from zgrad.tabular import Classifier, Regressor

SMALL = {"members": 3, "width": 16, "dropout": 0}


def test_the_ensemble_is_tabm_mini():
    X = np.random.default_rng(0).normal(size=(60, 4))
    ours = Classifier(epochs=2, **SMALL).fit(X, np.arange(60) % 3).model_.members
    inputs = zgrad.randn(5, 4, 8, requires_grad=True)
    sizes = {"k": 3, "d_block": 16, "n_blocks": 2, "dropout": 0.0}
    theirs = tabm.TabM.make(n_num_features=32, d_out=3, arch_type="tabm-mini", **sizes)
    weights = [*ours.layers.parameters(), ours._gain * ours.scales]
    weights += [ours.output_weight, ours.output_bias]
    for parameter, weight in zip(theirs.parameters(), weights, strict=True):
        parameter.data = torch.tensor(weight.detach().numpy()).reshape(parameter.shape)
    same = torch.tensor(inputs.detach().numpy(), requires_grad=True)
    found, expected = ours(inputs), theirs(same.flatten(1)).transpose(0, 1)
    assert found.detach().numpy() == pytest.approx(expected.detach().numpy(), abs=1e-5)
    found.square().sum().backward()
    expected.square().sum().backward()
    assert inputs.grad.numpy() == pytest.approx(same.grad.numpy(), abs=1e-4)


def test_searches_pipelines_and_frames():
    frame = pd.DataFrame(payments()).replace("", np.nan).infer_objects()
    X = frame[["amount", "shop", "noise"]].assign(day=pd.to_datetime(frame["day"]))
    assert is_classifier(Classifier())
    assert is_regressor(clone(Regressor(categorical=["shop"])))
    search = GridSearchCV(Classifier(**SMALL), {"epochs": [1, 40]}, cv=2, scoring="neg_log_loss")
    assert search.fit(X, frame["fraud"]).best_params_ == {"epochs": 40}
    assert search.feature_names_in_.tolist() == list(X)
    pipeline = make_pipeline(StandardScaler(), Regressor(epochs=30, **SMALL))
    assert cross_val_score(pipeline, X[["amount", "noise"]], frame["cost"], cv=2).min() > 0.6


@pytest.mark.parametrize(
    ("target", "names"),
    [("fraud", "day amount shop noise branch"), ("cost", "amount branch"), ("fraud", "shop")],
)
def test_onnx_runtime_scores_raw_values(target, names, tmp_path):
    draws = np.random.default_rng(0)
    frame = pd.DataFrame(payments(600)).replace("", np.nan).infer_objects()
    frame["branch"] = draws.integers(0, 90, 600)
    frame["cost"] += 300 * draws.normal(size=90)[frame["branch"]]
    data = frame[[*names.split(), target]]
    run = zgrad.training.train(data, tmp_path / "run", target=target, steps=5, **SMALL)
    assert len(run.load().config.exact) == (target == "cost")
    onnx.checker.check_model(path := run.export("onnx", tmp_path / "a.onnx"), full_check=True)
    assert_compilable(path)

    new = frame[:7].assign(shop=["new", None, *frame["shop"][:5]], branch=[0.5, None, *range(5)])
    session = onnxruntime.InferenceSession(path)
    lists = {k: json.loads(x) for k, x in session.get_modelmeta().custom_metadata_map.items()}
    days = (pd.to_datetime(new["day"]) - pd.Timestamp(0)).dt.days
    codes = [
        [-1 if pd.isna(x) else values.index(x) if x in values else -2 for x in new[name]]
        for name, values in lists["categories"].items()
    ]
    numbers = new.assign(day=days)[lists["numbers"]].to_numpy(np.float32)
    inputs = {"numbers": numbers, "categories": np.array(codes).T}
    (found,) = session.run(None, {name: x for name, x in inputs.items() if x.size})
    fields = [f"p({label})" for label in lists["labels"]] or "score"
    assert session.get_outputs()[0].name == ("score" if target == "cost" else "probabilities")
    assert found == pytest.approx(pd.DataFrame(run.predict(new))[fields].to_numpy(), rel=1e-4)
