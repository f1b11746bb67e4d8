"""Each view as HTML. Every name and text passes through `escape`."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from os.path import basename
from typing import Any

import numpy as np

from zgrad.data.records import Record, Records
from zgrad.training.report import charts, views

_MOST_ROWS, _MOST_BARS, _MOST_CLASSES, _WORST_ROWS = 200, 40, 20, 20
_LONGEST_TEXT = 500
_THRESHOLDS = np.arange(101) / 100


def section(title: str, body: str, is_wide: bool = False) -> str:
    return f"<section{' class=wide' * is_wide}><h2>{escape(title)}</h2>{body}</section>"


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = list(rows)
    textual = {n for line in lines[:1] for n, value in enumerate(line) if isinstance(value, str)}
    head = "".join(
        f"<th{' class=number' * (n not in textual)}>{escape(name)}</th>"
        for n, name in enumerate(columns)
    )
    body = "".join(f"<tr>{''.join(map(_cell, line))}</tr>" for line in lines[:_MOST_ROWS])
    note = _note_on_first(_MOST_ROWS, len(lines))
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{note}"


def rendered(view: views.View, records: Records | None, with_text: bool) -> str:
    """`records` are the validation rows."""
    match view:
        case views.Table():
            body = table(view.columns, view.rows)
        case views.Bars():
            body = _bars(view)
        case views.Confusion():
            return section(view.title, _confusion(view), is_wide=len(view.labels) > 8)
        case views.Curve():
            series = {name: charts.points(*xy) for name, xy in view.series.items()}
            body = charts.chart(view.x_name, view.y_name, series, view.diagonal)
        case views.Scatter():
            body = _scatter(view)
        case views.Thresholds():
            body = _thresholds(view)
        case views.WorstRows():
            return section(view.title, _worst_rows(view, records, with_text), is_wide=True)
    return section(view.title, body)


def _cell(value: Any) -> str:
    if isinstance(value, int | np.integer):
        return f"<td class=number>{value:,}</td>"
    if value is not None and not isinstance(value, float | np.floating):
        return f"<td><bdi>{escape(str(value))}</bdi></td>"
    if value is None or not math.isfinite(value):
        return "<td class=number>&ndash;</td>"
    return f"<td class=number>{value:{'.2e' if 0 < abs(float(value)) < 1e-4 else ',.4f'}}</td>"


def _note_on_first(shown: int, count: int) -> str:
    return f"<p>These are the first {shown} of {count:,}.</p>" * (count > shown)


def _bars(view: views.Bars) -> str:
    shown = list(view.values.items())[:_MOST_BARS]
    top = max((value for _, value in shown if 0 < value < math.inf), default=1)
    lines = (
        f"<tr>{_cell(name)}{_cell(value)}<td class=bar>"
        f'<div style="width:{min(value / top, 1) if value > 0 else 0:.1%}"></div></td></tr>'
        for name, value in shown
    )
    return f"<table>{''.join(lines)}</table>{_note_on_first(_MOST_BARS, len(view.values))}"


def _confusion(view: views.Confusion) -> str:
    """Of many classes, those that are in the most mistakes, and all the rest as one."""
    pairs, count = np.array([view.truth, view.guess], np.int64), len(view.labels)
    mistakes = np.bincount(pairs[:, pairs[0] != pairs[1]].ravel(), minlength=count)
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    names = [view.labels[n] for n in shown] + ["(all others)"] * (count > len(shown))
    places = np.full(count, len(shown))
    places[shown] = range(len(shown))
    counts = np.zeros((len(names), len(names)), np.int64)
    np.add.at(counts, tuple(places[pairs]), 1)
    head = "".join(f"<th class=number><bdi>{escape(name)}</bdi></th>" for name in names)
    lines = (
        _cell(name)
        + "".join(
            f'<td class=number style="background:rgba(72,120,168,{0.6 * n / (sum(row) or 1):.2f})">'
            f"{n:,}</td>"
            for n in row
        )
        for name, row in zip(names, counts.tolist(), strict=True)
    )
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return (
        f"<table><thead><tr><th></th>{head}</tr></thead><tbody>{body}</tbody></table>"
        "<p>Each line is a true class, and each column is a predicted one.</p>"
    )


def _scatter(view: views.Scatter) -> str:
    found, count = charts.points(view.xs, view.ys), np.size(view.xs)
    drawn = charts.chart(view.x_name, view.y_name, {"": found}, view.diagonal, False, len(found))
    return drawn + f"<p>This is a sample of {len(found)} of {count:,}.</p>" * (count > len(found))


def _thresholds(view: views.Thresholds) -> str:
    """The page's script shows the line and the dot that the slider is at."""
    chances, is_positive = np.ravel(view.chances), np.ravel(view.is_positive).astype(bool)
    chosen, right = (views.at_least(_THRESHOLDS, x) for x in (chances, chances[is_positive]))
    count = int(is_positive.sum())
    precision, recall = np.where(chosen, right / np.maximum(chosen, 1), 1), right / max(count, 1)
    columns = {
        "threshold": [f"{x:.2f}" for x in _THRESHOLDS],
        "precision": np.where(chosen, precision, np.nan),
        "recall": recall,
        "F1": 2 * right / np.maximum(chosen + count, 1),
        "chosen": chosen,
        "false alarms": chosen - right,
        "missed": count - right,
    }
    curve, whole = {"": charts.points(recall, precision)}, (0, 1)
    drawn = charts.chart("recall", "precision", curve, dots=len(recall), range=whole, xrange=whole)
    return (
        f"<div class=thresholds>{drawn}<label hidden>Threshold <input type=range></label>"
        f"{table(list(columns), zip(*columns.values(), strict=True))}</div>"
    )


def _worst_rows(view: views.WorstRows, records: Records | None, with_text: bool) -> str:
    """A row that was cut into several examples is shown by its worst one."""
    rows, losses = np.asarray(view.rows, np.int64), np.asarray(view.losses, np.float64)
    order = np.lexsort((rows, -losses))
    worst = order[np.sort(np.unique(rows[order], return_index=True)[1])][:_WORST_ROWS].tolist()
    columns = {view.measure: losses, **view.columns}
    lines = [[values[n] for values in columns.values()] for n in worst]
    if records is None:
        return table(list(columns), lines)
    found = [records[rows.item(n)] for n in worst]
    return table(
        ["row", "where", *columns, *["text"] * with_text],
        (
            [record.number or None, basename(record.place), *line, *[_text(record)] * with_text]
            for record, line in zip(found, lines, strict=True)
        ),
    ) + "<p>With --report-text, this also shows each row's text.</p>" * (not with_text)


def _text(record: Record) -> str:
    texts = (f"{role}: {value}" for role, value in record.values.items() if value)
    return "\n".join(x[:_LONGEST_TEXT] + "..." * (len(x) > _LONGEST_TEXT) for x in texts)
