"""A user's typed program, for mypy to check against an installed zgrad.

Under --strict, an ignore that is not needed is an error. So each one shows that a type is known.
"""

import zgrad
from zgrad import nn
from zgrad.backends import _native

layer = nn.Linear(4, 2)
total: zgrad.Tensor = (zgrad.ones(3, 4) @ layer.weight.T).sum()
threads: int = _native.thread_count()

rank: str = total.dim()  # type: ignore[assignment]
nn.Linear("four", 2)  # type: ignore[arg-type]
_native.set_thread_count("two")  # type: ignore[arg-type]
