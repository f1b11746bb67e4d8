"""Where the time went: each kernel's calls, by phase and backend."""

from dataclasses import dataclass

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

    def __enter__(self) -> "profile":
        give_up("starts a profile, which only its caller may do")
        if not context.observers:
            _native.take_conversions()  # which are older than the block
        context.observers += (self._observe,)
        return self

    def __exit__(self, *_: object) -> None:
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
        if self._simulated:
            lines.append("The NNPA was simulated: its times say nothing of the hardware.")
        return "\n".join(lines)
