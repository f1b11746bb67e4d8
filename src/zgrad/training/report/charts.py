"""Charts, as SVG that fetches nothing and runs nothing."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import pygal
from numpy.typing import ArrayLike
from pygal.etree import etree
from pygal.style import Style

from zgrad.formats.run_folder import Metrics

Points = Sequence[tuple[float, float]]

_MOST_POINTS, _MOST_DOTS = 500, 30
_LEFT_OUT = ("script", "desc", "title", etree.Comment)  # its tooltips, and the date
_STYLE = Style(
    background="white",
    plot_background="white",
    colors=("#4878a8", "#d1603d", "#4c9a6a", "#8e6bb0", "#c9a227", "#4aa6b5"),
    font_family="sans-serif",
    label_font_size=12,
    major_label_font_size=12,
    title_font_size=13,
    legend_font_size=13,
    guide_stroke_color="#ccc",
    major_guide_stroke_color="#ccc",
    dot_opacity=0.8,
)


def chart(
    x_name: str,
    y_name: str,
    series: Mapping[str, Points],
    diagonal: bool = False,
    lines: bool = True,
    dots: int = _MOST_DOTS,
    **options: Any,
) -> str:
    """A series of more points than `dots` is drawn without them."""
    drawn = pygal.XY(
        x_title=x_name,
        y_title=y_name,
        width=560,
        height=380,
        show_legend=len(series) > 1 or (diagonal and lines),
        legend_at_bottom=True,
        truncate_legend=22,
        margin_bottom=36,
        max_scale=8,
        js=[],
        style=_STYLE,
        **options,
    )
    for name, points in series.items():
        title = "".join(x if x.isprintable() else "\ufffd" for x in name)  # XML forbids some
        drawn.add(title, list(points), stroke=lines, show_dots=len(points) <= dots)
    if diagonal and (values := [x for points in series.values() for x in np.ravel(points)]):
        ends = [(float(x), float(x)) for x in (min(values), max(values))]
        drawn.add("y = x", ends, show_dots=False, stroke_style={"dasharray": "4, 4"})
    drawn.uuid = f"{zlib.crc32(ascii(series).encode()):x}"  # so that a run always gives one file
    tree = drawn.render_tree()
    for parent in list(tree.iter()):
        parent[:] = [child for child in parent if child.tag not in _LEFT_OUT]
    return str(etree.tostring(tree, encoding="unicode"))


def points(xs: ArrayLike, ys: ArrayLike) -> Points:
    """The finite ones, or an even sample of those that has the ends."""
    pairs = np.column_stack([xs, ys]).astype(np.float64)
    pairs = pairs[np.isfinite(pairs).all(1)]
    kept = np.linspace(0, len(pairs) - 1, min(len(pairs), _MOST_POINTS)).round().astype(np.int64)
    return [(x, y) for x, y in pairs[kept].tolist()]


def by_step(rows: Iterable[Metrics], name: str) -> Points:
    """Neighbouring steps are averaged, to keep the file small."""
    found = [(row["step"], row[name]) for row in rows if row.get(name) is not None]
    size = len(found) // _MOST_POINTS + 1
    groups = (found[first : first + size] for first in range(0, len(found), size))
    return [(group[-1][0], fmean(value for _, value in group)) for group in groups]


def loss_chart(rows: Sequence[Metrics], unit: str) -> str:
    series = {"training": by_step(rows, "loss"), "validation": by_step(rows, "val_loss")}
    return chart("step", f"loss ({unit})", series)
