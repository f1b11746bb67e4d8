"""Tensors of over 2**31 elements: `mpiexec -n 2 python tests/ranks/large.py`. It needs 10 GB."""

import zgrad
from zgrad import distributed as dist

HALF = 2**30 + 3


def holds(tensor, value):
    return tensor.numpy().min() == value == tensor.numpy().max()


dist.init_process_group(world_size=2)
rank = dist.get_rank()
whole = zgrad.full((2 * HALF,), rank + 1, dtype=zgrad.uint8)
dist.all_reduce(whole)
assert holds(whole, 3)
dist.broadcast(whole.fill_(rank + 4), 1)
assert holds(whole, 5)
dist.recv(whole, 0) if rank else dist.send(whole.fill_(6), 1)
assert holds(whole, 6)
half = zgrad.full((HALF,), rank + 7, dtype=zgrad.uint8)
dist.all_gather_into_tensor(whole, half)
assert holds(whole[:HALF], 7)
assert holds(whole[HALF:], 8)
dist.reduce_scatter_tensor(half, whole)
assert holds(half, 2 * (rank + 7))
print(f"rank {rank} passed")
