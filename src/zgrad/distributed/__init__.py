"""Several processes that work together, over MPI. Start them with `mpiexec -n N`."""

from zgrad.distributed import nn, optim, pipelining
from zgrad.distributed.collectives import (
    all_gather,
    all_gather_into_tensor,
    all_reduce,
    barrier,
    broadcast,
    reduce,
    reduce_scatter,
    reduce_scatter_tensor,
)
from zgrad.distributed.exchanges import all_to_all, all_to_all_single, gather, scatter
from zgrad.distributed.messages import irecv, isend, recv, send
from zgrad.distributed.reduce_ops import ReduceOp
from zgrad.distributed.transfer import Work
from zgrad.distributed.world import (
    ProcessGroup,
    destroy_process_group,
    get_backend,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    group,
    init_process_group,
    is_available,
    is_initialized,
    new_group,
)

__all__ = [
    "ProcessGroup", "ReduceOp", "Work", "all_gather", "all_gather_into_tensor", "all_reduce",
    "all_to_all", "all_to_all_single", "barrier", "broadcast", "destroy_process_group", "gather",
    "get_backend", "get_process_group_ranks", "get_rank", "get_world_size", "group",
    "init_process_group", "irecv", "is_available", "is_initialized", "isend", "new_group", "nn",
    "optim", "pipelining", "recv", "reduce", "reduce_scatter", "reduce_scatter_tensor", "scatter",
    "send",
]  # fmt: skip
