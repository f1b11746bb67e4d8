"""Frozen weights that live only on the device."""

from collections.abc import Iterable
from typing import Any

from zgrad.backends import _native
from zgrad.backends.storage import storage_of


def release_host_memory(tensors: Iterable[Any]) -> int:
    """Free the host's memory of each tensor of which the NNPA holds an exact copy.

    Call it for frozen weights after a first step with `offload(backward=True)`, while no other
    thread uses them. A copy is exact if the values came from bfloat16, as most checkpoints' do. No
    value changes, and whatever reads such a tensor on the host later brings it back.

    Args:
        tensors: Any tensors. Those that have no exact copy are left as they are.

    Returns:
        The bytes that those tensors took on the host.

    Example:
        >>> weight = zgrad.ones(64, 64)
        >>> with zgrad.backends.nnpa.offload("sim-z16"):
        ...     y = zgrad.ones(1, 64) @ weight
        >>> zgrad.backends.nnpa.release_host_memory([weight]), weight.sum().item()
        (16384, 4096.0)
    """
    arrays = (x._array for x in tensors if not (x.is_sparse or x.is_compressed))
    own = (array for array in arrays if storage_of(array).lender is None)
    return sum(storage_of(array).nbytes for array in own if _native.vacate(array))
