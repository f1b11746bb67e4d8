"""Between tensors that every rank holds whole and tensors of which each holds a part.

Here the ranks compute one loss together, so a whole tensor has the same, whole gradient on each.
The four functions are two pairs, in which each is the other's gradient rule.
"""

from zgrad.core.tape import record
from zgrad.core.tensor import Tensor
from zgrad.distributed import collectives
from zgrad.distributed.collectives import Group
from zgrad.distributed.transfer import dense_array, fresh_copy
from zgrad.distributed.world import channel_of
from zgrad.ops.shapes import existing_dim
from zgrad.ops.tensor.creation import empty


def parallel_copy(input: Tensor, group: Group = None) -> Tensor:
    """A whole tensor, for each rank to use in its own way. Backward sums their gradients."""
    channel_of("parallel_copy", group)
    copy = fresh_copy("parallel_copy", input)
    return record("parallel_copy", copy._array, parallel_all_reduce, input, group)


def parallel_all_reduce(input: Tensor, group: Group = None) -> Tensor:
    """The sum of each rank's term, as a whole tensor. Backward passes its gradient on."""
    channel_of("parallel_all_reduce", group)
    total = fresh_copy("parallel_all_reduce", input)
    collectives.all_reduce(total, group=group)
    return record("parallel_all_reduce", total._array, parallel_copy, input, group)


def parallel_split(input: Tensor, dim: int = -1, group: Group = None) -> Tensor:
    """This rank's part of a whole tensor, as `tensor_split` divides it."""
    op = "parallel_split"
    channel, dim = channel_of(op, group), existing_dim(op, dim, dense_array(op, input))
    part = fresh_copy(op, input.detach().tensor_split(channel.size, dim)[channel.rank])
    return record(op, part._array, parallel_gather, input, input.shape[dim], dim, group)


def parallel_gather(input: Tensor, size: int, dim: int = -1, group: Group = None) -> Tensor:
    """The whole tensor, with `size` along `dim`, of which `parallel_split` gives `input`."""
    op = "parallel_gather"
    channel, dim = channel_of(op, group), existing_dim(op, dim, dense_array(op, input))
    whole = empty((*input.shape[:dim], size, *input.shape[dim + 1 :]), dtype=input.dtype)
    collectives.all_gather(whole.tensor_split(channel.size, dim), input, group)
    return record(op, whole._array, parallel_split, input, dim, group)
