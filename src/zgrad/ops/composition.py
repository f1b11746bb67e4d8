"""Higher derivatives of fused ops."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from zgrad.core.tape import Grads, Wanted
from zgrad.core.tensor import Tensor


def differentiate(
    composition: Callable[..., Tensor],
    grad_output: Tensor,
    wanted: Wanted,
    inputs: Sequence[Tensor | None],
    *options: Any,
) -> Grads:
    """A fused op's rule under `create_graph`: differentiate an equivalent made of simple ops."""
    # Aliases keep the inputs' gradients apart, even if one is another or was computed from it.
    aliases = [None if input is None else input.view(input.shape) for input in inputs]
    targets = [alias for alias in itertools.compress(aliases, wanted) if alias is not None]
    if not targets:
        return [None] * len(wanted)
    output = composition(*aliases, *options)
    seed = grad_output.conj()
    grads = Tensor._gradients(output, targets, seed, create_graph=True, allow_unused=True)
    found = (None if each is None else each.conj() for each in grads)
    return [next(found) if want else None for want in wanted]
