"""The ops' gradients on one backend."""

from functools import partial

from zgrad.backends.nnpa.problems import Declined
from zgrad.backends.profiler import profile
from zgrad.testing.checks import calls
from zgrad.testing.checks.backends import DLFLOAT16_MATMUL_TOLERANCE, Target
from zgrad.testing.checks.conformance import FLOAT32_TOLERANCE, Verdict, tally
from zgrad.testing.ops.records import Call, Op

# A second-order gradient is a chain of kernels, each of which may be off by one kernel's tolerance.
FLOAT32_CHAIN_TOLERANCE = 10 * FLOAT32_TOLERANCE


def gradient_verdict(target: Target, op: Op) -> Verdict:
    """On the reference, finite differences. Elsewhere, float32 against the reference's float64."""
    return tally(partial(_check, target, op, call) for call in calls.calls(op))


def _check(target: Target, op: Op, call: Call) -> None:
    with calls.on_the_reference():
        if not calls.is_differentiable(op, call):
            raise Declined("nothing to differentiate")
        if target.is_reference:
            calls.check_gradients(op, call)
            return
        expected = calls.outcome(op, call, "float64", 2)
    with target.preferred() as backend, profile() as ran:
        actual = calls.outcome(op, call, "float32", 2)
    tolerance = DLFLOAT16_MATMUL_TOLERANCE if target.device else FLOAT32_CHAIN_TOLERANCE
    calls.compare(op, call, actual, expected, tolerance)
    if not any(row.backend == backend for row in ran.rows):
        raise Declined("no kernel ran on this backend")
