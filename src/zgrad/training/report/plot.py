"""The loss plot."""

from statistics import fmean

import pygal
from pygal.style import Style

from zgrad.formats.files import replacing
from zgrad.formats.run_folder import RunFolder

_MOST_POINTS = 500


def write_loss_plot(folder: RunFolder, unit: str) -> None:
    """The run's losses as SVG. Neighbouring steps are averaged, to keep the file small."""
    rows = folder.metrics()
    training, validation = (
        [(row["step"], row[key]) for row in rows if row.get(key) is not None]
        for key in ("loss", "val_loss")
    )
    size = len(training) // _MOST_POINTS + 1
    groups = (training[first : first + size] for first in range(0, len(training), size))
    averaged = [(group[-1][0], fmean(loss for _, loss in group)) for group in groups]

    chart = pygal.XY(
        x_title="step",
        y_title=f"loss ({unit})",
        height=480,
        legend_at_bottom=True,
        js=[],  # or the picture would fetch a script when opened
        style=Style(background="white", colors=("#4878a8", "#d1603d"), font_family="sans-serif"),
    )
    chart.add("training", averaged, show_dots=len(averaged) == 1)
    chart.add("validation", validation)
    with replacing(folder.plot_file) as file:
        file.write(chart.render())
