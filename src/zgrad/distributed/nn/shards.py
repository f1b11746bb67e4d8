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
    """Hand a tensor that all ranks share to each of them, to use in its own way.

    The forward pass only copies it. Backward adds up the gradients of all the ranks.

    Args:
        input: A tensor of any shape, which is the same on every rank.
        group: The ranks that take part, each of which must make the call. The default is all ranks.

    Returns:
        A copy of `input`.

    Example:
        >>> import zgrad.distributed as dist
        >>> from zgrad.distributed.nn import parallel_copy
        >>> dist.init_process_group()
        >>> x = zgrad.ones(2, requires_grad=True)
        >>> parallel_copy(x).sum().backward()
        >>> x.grad / dist.get_world_size()
        tensor([1., 1.])
        >>> dist.destroy_process_group()
    """
    channel_of("parallel_copy", group)
    copy = fresh_copy("parallel_copy", input)
    return record("parallel_copy", copy._array, parallel_all_reduce, input, group)


def parallel_all_reduce(input: Tensor, group: Group = None) -> Tensor:
    """Add up one term from each rank, and give every rank the sum.

    The sum counts as one tensor that all ranks share, so backward passes its gradient to each term
    unchanged.

    Args:
        input: This rank's term, in the same shape on every rank.
        group: The ranks that take part, each of which must make the call. The default is all ranks.

    Returns:
        The sum, in the shape of `input`.

    Example:
        >>> import zgrad.distributed as dist
        >>> from zgrad.distributed.nn import parallel_all_reduce
        >>> dist.init_process_group()
        >>> parallel_all_reduce(zgrad.ones(2)) / dist.get_world_size()
        tensor([1., 1.])
        >>> dist.destroy_process_group()
    """
    channel_of("parallel_all_reduce", group)
    total = fresh_copy("parallel_all_reduce", input)
    collectives.all_reduce(total, group=group)
    return record("parallel_all_reduce", total._array, parallel_copy, input, group)


def parallel_split(input: Tensor, dim: int = -1, group: Group = None) -> Tensor:
    """Take this rank's part of a tensor that all ranks share.

    Backward gathers the gradients of all the parts.

    Args:
        input: The whole tensor, which is the same on every rank.
        dim: The dimension to divide, in the way that `tensor_split` does.
        group: The ranks that take part, each of which must make the call. The default is all ranks.

    Returns:
        A copy of this rank's part. It differs from `input` in shape only along `dim`.

    Example:
        >>> import zgrad.distributed as dist
        >>> from zgrad.distributed.nn import parallel_split
        >>> dist.init_process_group()
        >>> parallel_split(zgrad.ones(3, 2 * dist.get_world_size())).shape
        zgrad.Size([3, 2])
        >>> dist.destroy_process_group()
    """
    op = "parallel_split"
    channel, dim = channel_of(op, group), existing_dim(op, dim, dense_array(op, input))
    part = fresh_copy(op, input.detach().tensor_split(channel.size, dim)[channel.rank])
    return record(op, part._array, parallel_gather, input, input.shape[dim], dim, group)


def parallel_gather(input: Tensor, size: int, dim: int = -1, group: Group = None) -> Tensor:
    """Join the ranks' parts into the whole tensor, which undoes `parallel_split`.

    Backward gives each rank its own part of the gradient.

    Args:
        input: This rank's part, in the shape that `parallel_split` would give it.
        size: The size of the whole tensor along `dim`.
        dim: The dimension that is divided.
        group: The ranks that take part, each of which must make the call. The default is all ranks.

    Returns:
        The whole tensor, on every rank.

    Example:
        >>> import zgrad.distributed as dist
        >>> from zgrad.distributed.nn import parallel_gather, parallel_split
        >>> dist.init_process_group()
        >>> parallel_gather(parallel_split(zgrad.arange(5.0)) * 10, size=5)
        tensor([ 0., 10., 20., 30., 40.])
        >>> dist.destroy_process_group()
    """
    op = "parallel_gather"
    channel, dim = channel_of(op, group), existing_dim(op, dim, dense_array(op, input))
    whole = empty((*input.shape[:dim], size, *input.shape[dim + 1 :]), dtype=input.dtype)
    collectives.all_gather(whole.tensor_split(channel.size, dim), input, group)
    return record(op, whole._array, parallel_split, input, dim, group)
