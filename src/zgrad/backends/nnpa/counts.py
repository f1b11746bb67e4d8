"""What an `offload` block has done."""

from dataclasses import astuple, dataclass
from typing import Any, cast

from zgrad.backends import _native


class _Shared:
    """A field that is kept where native code can add to it."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, counts: Any, _owner: type) -> int:
        return 0 if counts is None else cast(int, getattr(counts._native, self._name))

    def __set__(self, counts: Any, value: int) -> None:
        setattr(vars(counts).setdefault("_native", _native.Counts()), self._name, value)


@dataclass
class OffloadCounts:
    """Counts what has happened since an `offload` block began.

    Attributes:
        ops: The ops that ran on the accelerator.
        uploads: The tensors that were converted to the accelerator's format.
        downloads: The results that were converted back.
        reruns: The ops that left the accelerator's range, and ran again on the CPU.
        failures: The calls that libzdnn refused.

    Example:
        >>> a, b = zgrad.ones(2, 4), zgrad.ones(4, 2)
        >>> with zgrad.backends.nnpa.offload("sim-z16") as counts:
        ...     total = (a @ b).sum()
        >>> counts
        OffloadCounts(ops=1, uploads=2, downloads=1, reruns=0, failures=0)
    """

    ops: int = cast(int, _Shared())
    uploads: int = cast(int, _Shared())
    downloads: int = cast(int, _Shared())
    reruns: int = cast(int, _Shared())
    failures: int = cast(int, _Shared())

    def __post_init__(self) -> None:
        self._native: _native.Counts = vars(self)["_native"]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), astuple(self)
