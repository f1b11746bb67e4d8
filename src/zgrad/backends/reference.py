"""Runs the kernels' own definitions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zgrad.backends.dispatch import AnyKernel
from zgrad.backends.dtypes import BY_NUMPY, DType
from zgrad.backends.storage import Array, adopt


class ReferenceBackend:
    name = "reference"

    def refusal(self, _kernel: AnyKernel, _dtypes: Sequence[DType | None], /) -> None:
        return None

    def narrow_implementation(self, _kernel: AnyKernel, _dtypes: Sequence[DType | None], /) -> None:
        return None

    def implementation(self, kernel: AnyKernel) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            with np.errstate(all="ignore"):  # NaN and infinity are results like any other
                results = kernel.reference(*args)
                if isinstance(results, tuple):
                    return tuple(_finish(result, args) for result in results)
                return _finish(results, args)

        return run


def _finish(result: Any, args: Sequence[Any]) -> Array | None:
    """Give a result a Storage and, if it is inexact, the precision of the first such operand.

    So a definition may compute in float64, and NumPy 1's promotion of 0-d arrays does no harm.
    """
    if result is None:
        return None
    array = np.asarray(result)
    if array.dtype.kind in "fc":
        inexact = (a.dtype for a in args if isinstance(a, np.ndarray) and a.dtype.kind in "fc")
        like = BY_NUMPY[next(inexact, array.dtype)]
        dtype = like.to_real() if array.dtype.kind == "f" else like.to_complex()
        array = array.astype(dtype._numpy, copy=False)
    return adopt(array)
