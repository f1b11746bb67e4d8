"""report.html."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from tiny_models import write_model, write_rows
from zgrad.data.records import Record, Records
from zgrad.training.report import views
from zgrad.training.report.markup import rendered

MARKUP = '</script></svg><img src=x onerror="alert(1)">&amp;'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text, self.lines, self.in_cell = [], set(), "", [], False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()
        if tag == "tr":
            self.lines.append([])
        if tag == "td":
            self.in_cell = True
            self.lines[-1].append("")

    def handle_endtag(self, tag):
        self.in_cell &= tag != "td"

    def handle_data(self, text):
        self.text += text
        if self.in_cell:
            self.lines[-1][-1] += text

    def assert_inert(self):
        assert not {"src", "href", "xlink:href", "onerror"} & self.attributes
        assert not {"img", "link", "iframe"} & set(self.tags)
        assert self.tags.count("script") <= 1
        assert not re.search(r"@import|url\((?!#)", self.text)


def lines_of(view, records=None):
    return list(filter(None, Page(rendered(view, records, with_text=False)).lines))


def test_a_classifiers_report_has_text_only_if_asked_and_keeps_it_text(command):
    write_model("bert", "bert")
    rows = ({"text": f"secret {n} {MARKUP}", "label": [MARKUP, "ok"][n % 2]} for n in range(20))
    write_rows("rows.jsonl", rows)
    printed = command(
        "finetune --model bert --data rows.jsonl --task classify --steps 2 --out run"
    ).out
    page = Page(Path("run/report.html").read_text("utf-8"))
    page.assert_inert()
    assert "secret" not in page.text
    assert ["loss", *re.findall(r"Validation loss.*: (\S+)", printed)] in page.lines
    sha256 = json.loads(Path("run/run.json").read_text())["sha256"]
    assert ["data_fingerprint", sha256] in page.lines

    assert "own head" not in command("finetune --resume --out run --report-text").err
    page = Page(Path("run/report.html").read_text("utf-8"))
    page.assert_inert()
    assert Path.cwd().name not in page.text
    worst = [line for line in page.lines if line and "secret" in line[-1]]
    assert len(worst) == 2
    for number, place, _, label, *_, text in worst:
        assert place == f"rows.jsonl, line {number}"
        assert label == [MARKUP, "ok"][(int(number) - 1) % 2]
        assert text.startswith(f"text: secret {int(number) - 1} {MARKUP}\n")


def test_a_chat_rows_loss_is_what_it_scores_alone(command):
    write_model("llama", "llama")
    rows = [{"prompt": "?" * n, "completion": "ok" * n} for n in range(1, 9)]
    write_rows("rows.jsonl", rows)
    command("finetune --model llama --data rows.jsonl --steps 1 --validation-share 0.4 --out run")
    lines = Page(Path("run/report.html").read_text("utf-8")).lines
    worst = [line for line in lines if len(line) == 4]
    assert len(worst) == 3
    for number, _, loss, tokens in worst:
        write_rows("one.jsonl", [rows[int(number) - 1]])
        alone = json.loads(command("eval run --data one.jsonl --json").out)
        assert (alone["loss"], alone["tokens"]) == (pytest.approx(float(loss), 1e-4), int(tokens))


def test_a_classifiers_views():
    second = np.array([0.1, 0.4, 0.35, 0.8, 0.7])
    chances, truth = np.column_stack([1 - second, second]), [0, 0, 1, 1, 0]
    confusion, classes, _, thresholds, roc, calibration, worst = views.of_classifier(
        ["a", "b"], truth, chances, [4, 3, 2, 1, 0]
    )
    assert lines_of(confusion) == [["a", "2", "1"], ["b", "1", "1"]]
    assert lines_of(classes)[0] == ["a", "0.6667", "0.6667", "0.6667", "3"]
    assert lines_of(thresholds)[35] == ["0.35", "0.5000", "1.0000", "0.6667", "4", "2", "0"]
    assert lines_of(thresholds)[75] == ["0.75", "1.0000", "0.5000", "0.6667", "1", "0", "1"]
    assert np.allclose(
        roc.series["b"], [np.array([0, 0, 1, 2, 2, 3]) / 3, [0, 0.5, 0.5, 0.5, 1, 1]]
    )
    assert np.allclose(calibration.series["b"], [[0.1, 0.35, 0.4, 0.7, 0.8], [0, 1, 0, 0, 1]])
    records = Records(5, lambda n: Record("a place", {}, number=n + 1))
    assert [line[0] for line in lines_of(worst, records)] == ["1", "3", "4", "2", "5"]


def test_many_classes_make_a_small_matrix_of_the_most_confused():
    truth = np.arange(5000)
    labels, guess = list(map(str, truth)), np.where(truth == 4000, 4999, truth)
    lines = lines_of(views.Confusion("", labels, truth, guess))
    assert [line[0] for line in lines[-3:]] == ["4000", "4999", "(all others)"]
    assert (len(lines), lines[-3][-2], lines[-1][-1]) == (21, "1", "4,980")


@pytest.mark.parametrize("values", [[], [1.0], [np.nan, np.inf], [0.0, 0.0], [-1e30, 1e-30]])
def test_every_view_takes_odd_names_and_numbers(values):
    for view in (
        views.Table(MARKUP, [MARKUP], [[MARKUP], values]),
        views.Bars(MARKUP, {f"{MARKUP}{n}": value for n, value in enumerate(values)}),
        views.Curve(MARKUP, MARKUP, MARKUP, {MARKUP: (values, values)}, diagonal=True),
        views.Scatter(MARKUP, MARKUP, MARKUP, values, values, diagonal=True),
        views.WorstRows(MARKUP, range(len(values)), values, {MARKUP: [MARKUP] * len(values)}),
    ):
        page = Page(rendered(view, None, with_text=True))
        page.assert_inert()
        assert MARKUP in page.text
