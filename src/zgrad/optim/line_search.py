"""A line search for the strong Wolfe conditions: Nocedal and Wright's algorithms 3.5 and 3.6."""

import math
from collections.abc import Callable
from typing import NamedTuple

from zgrad.core.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9
_NARROWEST = 1e-9  # the least change of a weight that is worth telling apart


class Point(NamedTuple):
    """A place on the line, with the loss's value and derivatives there."""

    step: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """Where, within the bounds, the cubic that fits both points' losses and slopes is least."""
    a, b = (a, b) if a.step <= b.step else (b, a)
    width = b.step - a.step
    bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width if width else math.nan
    square = bend * bend - a.slope * b.slope
    root = math.sqrt(square) if square >= 0 else math.nan
    divisor = b.slope - a.slope + 2 * root
    best = b.step - width * (b.slope + root - bend) / divisor if divisor else math.nan
    return (least + most) / 2 if math.isnan(best) else min(max(best, least), most)


def strong_wolfe(
    probe: Callable[[float], Point], start: Point, step: float, reach: float, tries: int
) -> Point:
    """The best point found from a first `step`. `reach` is the direction's largest element."""

    def overshoots(point: Point) -> bool:
        return not point.loss <= start.loss + _DECREASE * point.step * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    before, point, used = start, probe(step), 0
    while used < tries:  # lengthen the step until two points hold a minimum between them
        if overshoots(point) or (used > 1 and point.loss >= before.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        least = point.step + 0.01 * (point.step - before.step)
        before, point = point, probe(_cubic_minimum(before, point, least, 10 * point.step))
        used += 1
    else:
        before = start

    low, high = (point, before) if point.loss < before.loss else (before, point)
    crept = False
    for _ in range(used, tries):
        left, right = sorted((low.step, high.step))
        if (right - left) * reach < _NARROWEST:
            break
        step, margin = _cubic_minimum(low, high, left, right), 0.1 * (right - left)
        is_near_end = min(right - step, step - left) < margin
        if is_near_end and (crept or not left < step < right):  # twice would be too slow
            step, is_near_end = min(max(step, left + margin), right - margin), False
        point, crept = probe(step), is_near_end
        if overshoots(point) or point.loss >= low.loss:
            low, high = (point, low) if point.loss < low.loss else (low, point)
        elif is_flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.step - low.step) >= 0 else high
    return low
