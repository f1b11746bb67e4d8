"""Tracing a NaN or an error in backward to the line of the forward pass behind it."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Sequence
from contextlib import ContextDecorator
from typing import Any

import numpy as np

from zgrad.backends.callers import frames
from zgrad.backends.storage import Array, repeats_elements
from zgrad.core.interop import values_of
from zgrad.core.node import Node
from zgrad.core.tensor import Tensor, wrap

_MOST_FRAMES = 8


class _AnomalyMode:
    """As in PyTorch, it is the same for every thread."""

    enabled = False
    check_nan = True


class _Running(threading.local):
    origin: Origin | None = None  # of the op whose rule is running


anomaly_mode = _AnomalyMode()
_running = _Running()


def is_anomaly_enabled() -> bool:
    """Whether ops are noting the lines that call them."""
    return anomaly_mode.enabled


def is_anomaly_check_nan_enabled() -> bool:
    """Whether anomaly detection, when it is on, also treats a NaN gradient as an error."""
    return anomaly_mode.check_nan


class detect_anomaly(ContextDecorator):
    """Within this block, an error in backward names the forward line of the op that failed.

    With `check_nan`, a gradient that holds NaN is such an error. Run both passes inside the block.
    It slows each op down, so it is for debugging.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self._settings = True, bool(check_nan)
        self._outer: list[tuple[bool, bool]] = []

    def __enter__(self) -> None:
        self._outer.append((anomaly_mode.enabled, anomaly_mode.check_nan))
        anomaly_mode.enabled, anomaly_mode.check_nan = self._settings

    def __exit__(self, *_: object) -> None:
        anomaly_mode.enabled, anomaly_mode.check_nan = self._outer.pop()


class set_detect_anomaly:
    """Turn `detect_anomaly` on or off at once. As a context manager, it also restores it."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._outer = anomaly_mode.enabled, anomaly_mode.check_nan
        anomaly_mode.enabled, anomaly_mode.check_nan = bool(mode), bool(check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        anomaly_mode.enabled, anomaly_mode.check_nan = self._outer


class Origin:
    """Where the user's code called an op, and where a NaN in its result first appeared."""

    def __init__(self, node: Node, result: Array) -> None:
        self.op = node.op
        # An op that a rule records, under `create_graph`, belongs to that rule's forward line.
        self.calls: list[Any] = _running.origin.calls if _running.origin else _user_calls()
        self.inherited_nan = next(filter(None, map(_first_nan, node.parents)), None)
        self.holds_nan = not repeats_elements(result) and _has_nan(wrap(result))

    def lines(self) -> str:
        return "".join(traceback.StackSummary.from_list(self.calls).format()).rstrip()


def _user_calls() -> list[Any]:
    calls = [
        traceback.FrameSummary(
            f.f_code.co_filename, f.f_lineno, f.f_code.co_name, lookup_line=False
        )
        for module, f in frames()
        if not module.startswith("zgrad.") or module.startswith("zgrad.models")
    ]
    return calls[:_MOST_FRAMES][::-1]


def _has_nan(tensor: Tensor) -> bool:
    return bool(np.isnan(values_of(tensor._values() if tensor.is_sparse else tensor)).any())


def _first_nan(node: Node | None) -> Origin | None:
    origin: Origin | None = getattr(node, "origin", None)
    return (origin.inherited_nan or origin) if origin and origin.holds_nan else None


def checked_backward(node: Node, grad: Any, wanted: Sequence[bool]) -> Sequence[Any]:
    """`node.backward`, with the forward line added to any error."""
    outer, _running.origin = _running.origin, getattr(node, "origin", None)
    try:
        results = node.backward(grad, wanted)
        for i, (want, result) in enumerate(zip(wanted, results, strict=True)):
            if anomaly_mode.check_nan and want and result is not None and _has_nan(result):
                raise RuntimeError(
                    f"{node.op}: Function '{node.name()}' returned nan values in the gradient of"
                    f" its input {i}"
                )
    except Exception as error:
        if error.args and isinstance(error.args[0], str):
            error.args = (f"{error.args[0]}\n{_explanation(_running.origin)}", *error.args[1:])
        raise
    finally:
        _running.origin = outer
    return results


def _explanation(origin: Origin | None) -> str:
    if origin is None:
        return "To see its forward line, run the forward pass under detect_anomaly() too."
    text = f"The forward call of {origin.op}, innermost last:\n{origin.lines()}"
    if source := origin.inherited_nan:
        text += f"\nIts input held NaN, first seen in the result of {source.op}:\n{source.lines()}"
    return text
