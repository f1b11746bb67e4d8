"""What the tests ask about the calls in the ops' records."""

from dataclasses import replace

from zgrad.testing.ops.records import Call, Values, substitute


def _tensors(call):
    found = []
    substitute([call.args, list(call.kwargs.values())], Values, found.append)
    return found


def is_complex(call):
    return any(spec.is_complex for spec in _tensors(call))


def takes_variables(call):
    return any(spec.differentiable and not spec.dtype for spec in _tensors(call))


def in_complex(call):
    """The same call of an op, with complex numbers in place of its floating-point tensors."""

    def widen(spec):
        return replace(spec, is_complex=spec.dtype is None)

    args, named = substitute([call.args, list(call.kwargs.values())], Values, widen)
    return Call(*args, **dict(zip(call.kwargs, named, strict=True)))
