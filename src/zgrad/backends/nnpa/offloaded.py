"""One problem's plans, ready to run at once or to join a compiled step."""

from collections.abc import Callable, Sequence
from typing import Any

from zgrad.backends import _native
from zgrad.backends.nnpa.arguments import Argument
from zgrad.backends.nnpa.builder import MOST_ARGUMENTS, Plan
from zgrad.backends.nnpa.cost import REQUIRED_GAIN, Costs
from zgrad.backends.storage import Array, empty, restride


class Offloaded:
    needs_residence = False  # whether the CPU is faster unless it would have to fetch an operand
    is_hopeless = False  # whether it is faster even then

    def __init__(self, plans: Sequence[Plan], costs: Costs | None, is_backward: bool) -> None:
        """Without `costs`, a plan runs whenever it can."""
        if costs is not None:
            margins = [_weigh(plan, costs) for plan in plans]
            self.needs_residence = all(alone < 0 for alone, _ in margins)
            self.is_hopeless = all(at_best < 0 for _, at_best in margins)
        self._native = _native.Plans([plan.native for plan in plans])
        self._results, self._outcome = plans[0].results, plans[0].outcome
        self._is_backward = is_backward

    def run(self, args: Sequence[Any], counts: _native.Counts) -> Any:
        """What the kernel returns, or else a `_native.Declined`."""
        values = self._with_results(args)
        return self._native.run(values, counts, self._is_backward) or self._returned(values)

    def capture(
        self, args: Sequence[Any], ledger: _native.Ledger, fallback: Callable[[Any], None]
    ) -> tuple[Any, _native.Outcome]:
        """Add it to the program that is being captured, and give what the kernel returns.

        `fallback` is given the same, and must launch what fills that on the CPU.
        """
        values = self._with_results(args)
        returned = self._returned(values)
        return returned, self._native.capture(
            values, ledger, self._is_backward, lambda: fallback(returned)
        )

    def _with_results(self, args: Sequence[Any]) -> list[Any]:
        results = [empty(result.shape, result.dtype) for result in self._results]
        return [*args, *[None] * (MOST_ARGUMENTS - len(args)), *results]

    def _returned(self, values: list[Any]) -> Any:
        def array(view: Argument) -> Array:
            whole: Array = values[view.place]
            is_whole = whole.shape == view.shape and whole.strides == view.strides
            return whole if is_whole else restride(whole, view.shape, view.strides, view.offset)

        if isinstance(self._outcome, tuple):
            return tuple(None if view is None else array(view) for view in self._outcome)
        return None if self._outcome is None else array(self._outcome)


def _weigh(plan: Plan, costs: Costs) -> tuple[float, float]:
    """Give the plan its estimates.

    Returns the seconds that it has to spare if it uploads nothing, and if it also saves the CPU
    from fetching every operand.
    """
    threads, cpu, device = _native.thread_count(), 0.0, 0.0
    for functions, shape, depth, taps, is_extra in plan.work:
        device += costs.on_device(functions, (taps, *shape), depth)
        if not is_extra:
            cpu += costs.on_cpu(functions, (taps, *shape), depth, threads)
            device += costs.to_convert("unstick", shape, threads)
    conversions = [
        (costs.to_convert("stick", shape, threads), costs.to_convert("unstick", shape, threads))
        for shape in plan.operand_shapes
    ]
    plan.native.estimate(cpu / REQUIRED_GAIN, device, conversions)
    spare = cpu / REQUIRED_GAIN - device
    return spare, spare + sum(unstick for _, unstick in conversions)
