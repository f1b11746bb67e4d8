"""A run's report: one HTML file that fetches nothing."""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

from zgrad.data.records import Records
from zgrad.formats.files import replacing
from zgrad.formats.run_folder import Metrics, RunFolder
from zgrad.training.report import charts
from zgrad.training.report.markup import rendered, section, table
from zgrad.version import __version__

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 1200px;
  margin: 2em auto; padding: 0 1em }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr));
  gap: 1em 3em }
section { overflow-x: auto } section.wide { grid-column: 1 / -1 }
h1 { overflow-wrap: anywhere } h2 { font-size: 1.1em; border-bottom: 1px solid #ccc }
section p { color: #666; font-size: .9em }
table { border-collapse: collapse; width: 100% }
th, td { padding: .2em .5em; text-align: left; vertical-align: top; border-bottom: 1px solid #eee }
td { white-space: pre-wrap; overflow-wrap: anywhere; min-width: 4em }
.number { text-align: right; min-width: 0; font-variant-numeric: tabular-nums }
td.number { white-space: nowrap }
.bar { width: 45% } .bar div { height: 1.2em; background: #4878a8 }
label:not([hidden]) { display: flex; gap: 1em; margin: .5em } input { flex: 1 }
.thresholds .dots { visibility: hidden }
.thresholds .chosen circle { visibility: visible; r: 6px; fill: #d1603d !important }
"""
_SCRIPT = """
for (const view of document.querySelectorAll(".thresholds")) {
  const slider = view.querySelector("input"), dots = view.querySelectorAll(".dots");
  slider.parentElement.hidden = false;
  slider.oninput = () => view.querySelectorAll("tbody tr").forEach((line, number) => {
    line.hidden = number != slider.value;
    dots[number].classList.toggle("chosen", !line.hidden);
  });
  slider.oninput();
}
"""
# Should any text ever get past the escaping, the browser would still run and fetch none of it.
_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; script-src"
    f" 'sha256-{base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()}'"
)


class Report(NamedTuple):
    outcome: str  # a sentence
    unit: str  # of the loss
    parameters: Mapping[str, str]
    start: Metrics  # the base model's validation scores, if there is one
    scores: Mapping[str, Any]  # the result's, with its views; none if the run is unfinished
    records: Records | None  # to validate on
    with_text: bool

    def write(self, folder: RunFolder) -> None:
        """The report, and the plot of the losses on its own."""
        first = {"step": 0} | {f"val_{name}": x for name, x in self.start.items()}
        rows, name = [first, *folder.metrics()], escape(folder.path.resolve().name)
        losses = charts.loss_chart(rows, self.unit)
        with replacing(folder.plot_file) as file:
            file.write(losses.encode())
        body = "\n".join(self._sections(rows, losses))
        page = (
            '<!DOCTYPE html>\n<html lang=en><head><meta charset="utf-8">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
            '<meta name=viewport content="width=device-width, initial-scale=1">\n'
            f"<title>{name}: a zgrad run</title><style>{_STYLE}</style></head>\n"
            f"<body><h1>{name}</h1><p>{escape(self.outcome)}</p><main>\n{body}\n</main>"
            f"{f'<script>{_SCRIPT}</script>' * ('class=thresholds>' in body)}</body></html>\n"
        )
        with replacing(folder.report_file) as file:
            file.write(page.encode(errors="replace"))

    def _sections(self, rows: Sequence[Metrics], losses: str) -> Iterator[str]:
        models = {"base model": self.start, "trained model": plain_scores(self.scores)}
        if models := {name: scores for name, scores in models.items() if scores}:
            names = dict.fromkeys(name for scores in models.values() for name in scores)
            lines = ([name, *(scores.get(name) for scores in models.values())] for name in names)
            note = (
                "<p>If the run made a new head, the base model had only random weights there.</p>"
                * bool(self.start)
            )
            yield section("Validation scores", table(["score", *models], lines) + note)
        yield section("Loss", losses)
        for view in self.scores.get("views", list)():
            yield rendered(view, self.records, self.with_text)
        tracked = dict.fromkeys(x for row in rows[1:] for x in row if x.startswith("val_"))
        for name in tracked:
            if name != "val_loss" and len(points := charts.by_step(rows, name)) > 2:
                score = name.removeprefix("val_")
                yield section(f"Validation {score}", charts.chart("step", score, {"": points}))
        settings = {**self.parameters, "zgrad": __version__}
        yield section("Data and settings", table(["name", "value"], settings.items()), True)


def plain_scores(scores: Mapping[str, Any]) -> Metrics:
    """Those that are one number."""
    return {name: x for name, x in scores.items() if isinstance(x, int | float)}
