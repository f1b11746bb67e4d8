"""Where the time went: each kernel's calls, by phase and backend."""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

from zgrad.backends import _native
from zgrad.backends.context import context
from zgrad.backends.recording import give_up


@dataclass
class ProfileRow:
    """All the calls of one kernel in one phase on one backend."""

    op: str
    phase: str
    backend: str
    reason: str  # why a faster backend declined; empty if none did
    calls: int = 0
    seconds: float = 0.0
    flops: int = 0


@dataclass(frozen=True)
class OffloadProfile:
    """What the whole process has asked of the NNPA. An element counts as its 2 bytes there."""

    bytes_in: int  # converted for the device
    bytes_out: int  # converted for the host
    bytes_repeated: int  # of `bytes_in`, whose values had gone in already, in another shape
    bytes_rearranged: int  # stacked in another way or transposed, within the device's format
    calls: int
    seconds: float
    device_waited: float  # the seconds in which no call ran
    cores_waited: float  # those in which every thread that had work was held up by a call

    def __str__(self) -> str:
        return (
            f"NNPA: {self.calls:,} device calls; converted {self.bytes_in / 1e6:,.1f} MB in"
            f" ({self.bytes_repeated / 1e6:,.1f} MB repeated) and {self.bytes_out / 1e6:,.1f} MB"
            f" out; rearranged {self.bytes_rearranged / 1e6:,.1f} MB\n"
            f"Of {self.seconds:.3f} s, the device waited {self.device_waited:.3f} s and the cores"
            f" waited {self.cores_waited:.3f} s"
        )


def _reading() -> list[Any]:
    return [*_native.device_traffic(), perf_counter()]


class profile:
    """Times the kernels that this thread runs inside a `with` block.

    Printing the profile gives a table, and `rows` has the same figures as objects. Both say which
    backend ran each kernel, and why a faster one declined it.

    Example:
        >>> x = zgrad.ones(8, 8)
        >>> with zgrad.profile() as p:
        ...     y = x @ x
        >>> [(row.op, row.phase, row.backend, row.calls) for row in p.rows]
        [('matmul', 'forward', 'simd', 1)]
    """

    def __init__(self) -> None:
        self._rows: dict[tuple[str, str, str, str], ProfileRow] = {}
        self._simulated = False
        self._totals = [0] * len(_reading())  # of the blocks that have ended
        self._start: list[Any] | None = None

    @property
    def rows(self) -> list[ProfileRow]:
        """A row for each kernel, phase, backend and reason, with the slowest first.

        A row has the kernel's name as `op`, a `phase` ("forward", "backward" or "step") and a
        `backend` ("nnpa", "simd" or "reference"). Its `calls`, `seconds` and `flops` are totals.
        Its `reason` says why a faster backend declined, and is empty if none did.

        Example:
            >>> x = zgrad.ones(8, 8, dtype=zgrad.float64)
            >>> with zgrad.profile() as p:
            ...     y = x @ x
            >>> row = p.rows[0]
            >>> row.backend, row.flops, "float64" in row.reason
            ('reference', 1024, True)
        """
        return sorted(self._rows.values(), key=lambda row: -row.seconds)

    @property
    def offload(self) -> OffloadProfile:
        """The NNPA's traffic during the block, from every thread.

        It has the device's `calls`, and the `bytes_in` and `bytes_out` that were converted, at 2
        bytes an element. `bytes_repeated` went in for a second time, in another shape, and
        `bytes_rearranged` were restacked or transposed in the device's format. Of the block's
        `seconds`, `device_waited` had no call running, and `cores_waited` had nothing else running.

        Example:
            >>> a, b = zgrad.ones(2, 4), zgrad.ones(4, 8)
            >>> with zgrad.backends.nnpa.offload("sim-z16"), zgrad.profile() as p:
            ...     total = (a @ b).sum()
            >>> p.offload.calls, p.offload.bytes_in, p.offload.bytes_out
            (1, 80, 32)
        """
        into, out, repeated, rearranged, calls, busy, waiting, seconds = self._so_far()
        waits = max(0.0, seconds - busy / 1e9), waiting / 1e9
        return OffloadProfile(into, out, repeated, rearranged, calls, seconds, *waits)

    def _so_far(self) -> list[Any]:
        if self._start is None:
            return self._totals
        readings = zip(self._totals, self._start, _reading(), strict=True)
        return [total + now - start for total, start, now in readings]

    def __enter__(self) -> "profile":
        give_up("starts a profile, which only its caller may do")
        if not context.observers:
            _native.take_conversions()  # which are older than the block
        self._start = _reading()
        context.observers += (self._observe,)
        return self

    def __exit__(self, *_: object) -> None:
        self._totals, self._start = self._so_far(), None
        context.observers = tuple(other for other in context.observers if other != self._observe)

    def _observe(self, op: str, backend: str, reason: str, seconds: float, flops: int) -> None:
        key = (op, context.phase, backend, reason)
        row = self._rows.get(key) or self._rows.setdefault(key, ProfileRow(*key))
        self._simulated |= context.accelerator is not None and context.accelerator.is_simulated
        row.calls += 1
        row.seconds += seconds
        row.flops += flops

    def __str__(self) -> str:
        rows = self.rows
        total = sum(row.seconds for row in rows)
        if not total:
            return "No kernel ran."
        lines = [
            f"{'op':24} {'phase':8} {'backend':9} {'calls':>7} {'ms':>10} {'share':>6}"
            f" {'GFLOP/s':>8}  reason"
        ]
        by_backend: dict[str, float] = {}
        for row in rows:
            by_backend[row.backend] = by_backend.get(row.backend, 0.0) + row.seconds
            rate = f"{row.flops / row.seconds / 1e9:.1f}" if row.flops and row.seconds else "-"
            lines.append(
                f"{row.op:24} {row.phase:8} {row.backend:9} {row.calls:7} {1e3 * row.seconds:10.2f}"
                f" {row.seconds / total:6.1%} {rate:>8}  {row.reason}".rstrip()
            )
        shares = ", ".join(f"{name} {time / total:.1%}" for name, time in by_backend.items())
        lines.append(f"Kernel time {total:.3f} s: {shares}")
        if "nnpa" in by_backend:
            lines.append(str(self.offload))
        if self._simulated:
            lines.append("The NNPA was simulated: its times are at best a model's, not hardware's.")
        return "\n".join(lines)
