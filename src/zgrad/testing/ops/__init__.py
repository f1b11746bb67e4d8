"""A record of every op: its samples, and the calls that it must refuse.

Any module in this package may list records in `OPS`, or those of `nn.functional` in `FUNCTIONS`.
"""

import importlib
import pkgutil
from dataclasses import replace

from zgrad.testing.ops.records import Op

OPS: list[Op] = []
for _found in pkgutil.walk_packages(__path__, f"{__name__}."):
    _lists = vars(importlib.import_module(_found.name))
    OPS += _lists.get("OPS", [])
    OPS += (replace(op, path=f"nn.functional.{op.path}") for op in _lists.get("FUNCTIONS", []))
