"""The splits, the measurements, the baselines and the explanations, each on known answers."""

import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zgrad
from zgrad.data.columns import read_table
from zgrad.models.tables.embedding import calendar
from zgrad.models.tables.model import TableModel
from zgrad.training.engine.averaging import Average
from zgrad.training.tables import baselines, splits
from zgrad.training.tables.explaining import effects
from zgrad.training.tables.measuring import measured_config
from zgrad.training.tables.outputs import predicted
from zgrad.training.tables.rows import Rows

DRAWS = np.random.default_rng


def measured(columns, answers, labels=(), **sizes):
    table = read_table(columns)
    rows = Rows.taken_from(table, table.description, np.asarray(answers))
    return rows, measured_config(rows, table.description, list(labels), None, **sizes)


def mixed(count=300):
    draws = DRAWS(0)
    x, kind = draws.normal(size=count), draws.choice(list("abc"), count)
    days = np.datetime64("2024-01-01") + draws.integers(0, 300, count)
    return {"x": x, "kind": kind, "day": days, "skewed": draws.exponential(size=count) ** 3}


@given(st.dates(datetime.date(1700, 1, 1), datetime.date(2400, 12, 31)))
def test_the_calendar_is_python_s(date):
    days = zgrad.tensor([[(date - datetime.date(1970, 1, 1)).days + 0.25]])
    of_year = (date - datetime.date(date.year - (date.month < 3), 3, 1)).days
    assert calendar(days)[:, 0].tolist() == [date.weekday(), date.day - 1, of_year, 0.25]


@pytest.mark.always
def test_a_number_s_embedding_joins_its_edges_by_straight_lines():
    values = DRAWS(0).exponential(size=500).astype(np.float32)
    _, config = measured({"x": values}, values)
    layer, (scale,) = TableModel(config).embeddings.numbers, config.scales
    zgrad.nn.init.normal_(layer.bends)
    zgrad.nn.init.normal_(layer.missing)
    with zgrad.no_grad():
        at_edges, found, outside = (
            layer(zgrad.tensor([list(x)], dtype=zgrad.float32))[0].numpy()
            for x in (scale.edges, values.tolist(), [-3e38, 3e38, np.nan])
        )
    assert found[:, 0] == pytest.approx(np.interp(values, scale.edges, at_edges[:, 0]), abs=1e-4)
    assert found.mean(0) == pytest.approx(0, abs=1e-4)
    assert outside == pytest.approx(
        np.vstack([at_edges[[0, -1]], layer.missing[0].tolist()]), abs=1e-5
    )


def test_only_a_number_whose_exact_value_matters_is_also_a_category():
    draws = DRAWS(0)
    branch, age = draws.integers(100, 200, (2, 1500))
    y = draws.normal(size=200)[branch] + np.sin(age / 15) + draws.normal(size=1500) / 3
    _, config = measured({"age": age, "branch": branch}, y)
    assert [config.numbers[x.source] for x in config.exact] == ["branch"]
    codes = TableModel(config).eval().embeddings.exact(zgrad.tensor([[101, 101.5, 999, np.nan]]))
    assert codes.tolist() == [[1, -2, -2, -2]]


@pytest.mark.parametrize("labels", ["", "pqr"])
def test_the_model_gives_what_predict_does_and_effects_add_up(labels, monkeypatch):
    monkeypatch.setattr("zgrad.training.tables.explaining._POINTS", 100)
    rows, config = measured(mixed(), np.arange(300) % 3 * (1 if labels else 7.5), labels)
    model, rows = TableModel(config).eval(), rows.chosen(slice(20))
    with zgrad.no_grad():
        whole = model(*rows.inputs()).reshape(20, -1).numpy()
        average = model.members(model.embeddings.mean()[None])
    assert whole == pytest.approx(predicted(model, rows), abs=1e-5)
    if labels:
        start, end = average.softmax(2).mean(0)[0, 1].item(), whole[:, 1]
        moved = np.log(end / (1 - end)) - np.log(start / (1 - start))
    else:
        moved = whole[:, 0] - (average.mean().item() * config.spread + config.mean)
    found = effects(model, rows, np.ones(20, int) if labels else None)
    assert found.sum(1) == pytest.approx(moved, abs=0.02 * abs(moved).max().item())


def test_the_linear_baseline_is_least_squares():
    columns = mixed()
    y = 50 + 4 * columns["x"] + 6 * (columns["kind"] == "b") + DRAWS(1).normal(size=300)
    rows, config = measured(columns, y)
    numbers = rows.numbers - rows.numbers.mean(1, keepdims=True)
    design = np.vstack([numbers, rows.codes == np.arange(3)[:, None]]).T.astype(float)
    expected = design @ np.linalg.lstsq(design, y, rcond=None)[0]
    assert baselines.linear(config, rows, rows)[:, 0] == pytest.approx(expected, abs=0.1)
    assert baselines.constant(config, rows) == pytest.approx(y.mean())


@given(st.integers(0, 2**64 - 1))
def test_groups_stay_together_and_a_rare_class_is_on_both_sides(seed):
    keys, classes = (
        np.arange(1000, dtype=np.uint64) // np.uint64(4) + np.uint64(1),
        np.zeros(1000, int),
    )
    classes[[5, 503, 902]] = 1
    is_held = splits.at_random(splits.numbered_groups(keys.copy(), seed), classes, 0.1)
    assert not set(keys[is_held]) & set(keys[~is_held])
    assert (classes[is_held].sum(), is_held.sum()) == (1, 100)


def test_copies_stay_together_unless_all_rows_recur():
    column = np.tile(np.append(DRAWS(0).normal(size=99), np.nan).astype(np.float32), 3)
    groups = splits.numbered_groups(splits.copy_keys([column], 300), 0).reshape(3, -1)
    assert (groups == groups[0]).all()
    assert len(set(groups[0])) == 100
    few = splits.copy_keys([np.arange(300) % 4], 300)
    assert len(set(splits.numbered_groups(few, 0))) == 300


def test_later_rows_of_other_groups_are_held_out():
    times, groups = np.arange(1000) // 30, np.arange(1000) % 50
    is_late = splits.latest(times, 0.1)
    assert times[~is_late].max() < times[is_late].min() == 30
    trains, validates = splits.of_new_groups(groups, is_late, 0.1)
    assert times[trains].max() < times[validates].min()
    assert not set(groups[trains]) & set(groups[validates])
    assert (trains.sum(), validates.sum()) == (810, 10)


def test_the_average_follows_the_weights_and_leaves_them_alone():
    weight = zgrad.nn.Parameter(zgrad.zeros(1))
    average, expected = Average([weight], 0.75), 0.0
    for step in range(1, 40):
        weight.detach().fill_(step)
        average.update(step)
        expected += (step - expected) * max(0.25, 6 / (step + 5))
    with average.in_place():
        assert weight.item() == pytest.approx(expected)
    assert weight.item() == 39
