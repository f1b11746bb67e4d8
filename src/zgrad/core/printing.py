"""A tensor as text, laid out as PyTorch does."""

from collections.abc import Callable
from math import inf
from types import SimpleNamespace
from typing import Any

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.storage import Array
from zgrad.core.interop import values_of
from zgrad.core.tensor import Tensor

_DEFAULTS = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}
_PROFILES: dict[str, Any] = {
    "default": {},
    "short": {"precision": 2, "edgeitems": 2},
    "full": {"threshold": inf},
}
_options: Any = SimpleNamespace(**_DEFAULTS, sci_mode=None)


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose how tensors are printed. A `profile` is "default", "short" or "full"."""
    if profile not in (None, *_PROFILES):
        raise ValueError(f"set_printoptions: profile must be one of {list(_PROFILES)}")
    given = zip(_DEFAULTS, (precision, threshold, edgeitems, linewidth), strict=True)
    vars(_options).update({**_DEFAULTS, **_PROFILES[profile]} if profile else {}, sci_mode=sci_mode)
    vars(_options).update({name: value for name, value in given if value is not None})


def represent(self: Tensor) -> str:
    values = values_of(self)
    notes = [*_dtype_note(self, values.size), *_history_note(self)]
    return f"tensor({', '.join([_body(values, 'tensor('), *notes])})"


def represent_sparse(self: Tensor) -> str:
    parts = [
        f"{name}=tensor({_body(values_of(part), f'tensor({name}=tensor(')})"
        for name, part in (("indices", self._indices()), ("values", self._values()))
    ]
    notes = [f"size={tuple(self.shape)}", f"nnz={self._nnz()}", *_dtype_note(self, self._nnz())]
    parts.append(", ".join([*notes, f"layout={self.layout}", *_history_note(self)]))
    return "tensor(" + ",\n       ".join(parts) + ")"


def _dtype_note(tensor: Tensor, shown: int) -> list[str]:
    implied = map(dtypes.of_number, (0.0, 0j, 0, False) if shown else (0.0,))
    return [] if tensor.dtype in implied else [f"dtype={tensor.dtype}"]


def _history_note(tensor: Tensor) -> list[str]:
    if tensor.grad_fn:
        return [f"grad_fn={tensor.grad_fn}"]
    return ["requires_grad=True"] if tensor.requires_grad else []


def _body(values: Array, prefix: str) -> str:
    body = np.array2string(
        values,
        _options.linewidth + 1,
        separator=", ",
        prefix=prefix,
        formatter={"all": _element_format(values)},
        threshold=_options.threshold,
        edgeitems=_options.edgeitems,
    )
    is_plain_vector = values.ndim == 1 and prefix == "tensor("
    return body if values.size or is_plain_vector else f"{body}, size={values.shape}"


def format_tensor(self: Tensor, spec: str) -> str:
    return format(self.item(), spec) if self.ndim == 0 else object.__format__(self, spec)


def _element_format(values: Array) -> Callable[[Any], str]:
    """One format for all the elements that will be shown."""
    if values.dtype.kind == "c":
        real, imag = _element_format(values.real), _element_format(values.imag)

        def both(value: Any) -> str:
            tail = imag(value.imag).lstrip()
            return f"{real(value.real)}{'' if tail[0] == '-' else '+'}{tail}j"

        return both
    if values.size > _options.threshold:
        for axis, size in enumerate(values.shape):
            if size > 2 * _options.edgeitems:
                values = np.take(values, range(-_options.edgeitems, _options.edgeitems), axis)
    pattern, shown = "{}", values.ravel()
    if values.dtype.kind == "f":
        shown = shown[np.isfinite(shown) & (shown != 0)].astype(np.float64)
        sizes = np.abs(shown) if shown.size else np.ones(1)
        is_spread = sizes.max() > 1e8 or sizes.max() > 1e3 * sizes.min() or sizes.min() < 1e-4
        if is_spread if _options.sci_mode is None else _options.sci_mode:
            pattern = f"{{:.{_options.precision}e}}"
        else:
            pattern = f"{{:#.{0 if (sizes == np.ceil(sizes)).all() else _options.precision}f}}"
    width = max((len(pattern.format(value)) for value in shown.tolist()), default=1)
    return lambda value: pattern.format(value.item()).rjust(width)
