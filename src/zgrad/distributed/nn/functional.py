"""Differentiable communication. Backward gives the gradient of the sum of all the ranks' losses.

So every rank must run backward through its result, and a collective's input must require grad on
all ranks or on none.
"""

from collections.abc import Callable, Sequence

from zgrad.backends.dtypes import DType
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Grads, Wanted, record, record_joint
from zgrad.core.tensor import Tensor
from zgrad.distributed import collectives, messages
from zgrad.distributed.collectives import Group
from zgrad.distributed.reduce_ops import ReduceOp
from zgrad.distributed.transfer import dense_array, fresh_copy
from zgrad.distributed.world import channel_of, get_rank
from zgrad.ops.tensor.creation import empty, zeros, zeros_like
from zgrad.ops.tensor.joining import stack

__all__ = ["all_gather", "all_reduce", "broadcast", "recv", "reduce", "reduce_scatter", "send"]

_LINEAR = (ReduceOp.SUM, ReduceOp.AVG)
_OF_STACK: dict[ReduceOp, Callable[[Tensor, int], Tensor]] = {
    ReduceOp.PRODUCT: Tensor.prod,
    ReduceOp.MIN: Tensor.amin,
    ReduceOp.MAX: Tensor.amax,
}


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None) -> Tensor:
    """The reduction of every rank's tensor. Ranks that tie for an extreme share its gradient."""
    result = _copy("all_reduce", tensor, group)
    if op in _OF_STACK and tensor.requires_grad:
        return _OF_STACK[op](_stacked(tensor, ReduceOp.SUM, group), 0)
    collectives.all_reduce(result, op, group)
    return record("all_reduce", result._array, all_reduce, tensor, op, group)


def broadcast(tensor: Tensor, src: int, group: Group = None) -> Tensor:
    """`src`'s tensor. The other ranks' give only the shape and the dtype."""
    result = _copy("broadcast", tensor, group)
    collectives.broadcast(result, src, group)
    return record("broadcast", result._array, reduce, tensor, src, ReduceOp.SUM, group)


def reduce(tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Group = None) -> Tensor:
    """On `dst`, the sum or the average of every rank's tensor. On the others, zeros."""
    _check_linear("reduce", op)
    result = _copy("reduce", tensor, group)
    collectives.reduce(result, dst, op, group)
    result = result if get_rank() == dst else zeros_like(result)
    return record("reduce", result._array, _reduce_backward, tensor, dst, op, group)


def all_gather(tensor: Tensor, group: Group = None) -> tuple[Tensor, ...]:
    """Every rank's tensor, all of one shape."""
    return tuple(_stacked(tensor, ReduceOp.SUM, group).unbind())


def reduce_scatter(
    output: Tensor, input_list: Sequence[Tensor], op: ReduceOp = ReduceOp.SUM, group: Group = None
) -> Tensor:
    """Rank i's `output`, filled with the sum or the average of every rank's `input_list[i]`."""
    _check_linear("reduce_scatter", op)
    result = _copy("reduce_scatter", output, group)
    collectives.reduce_scatter(result, input_list, op, group)
    inputs = stack(list(input_list))
    return output.copy_(record("reduce_scatter", result._array, _stacked, inputs, op, group))


def send(tensor: Tensor, dst: int, group: Group = None, tag: int = 0) -> Tensor:
    """Send a tensor to another rank's `recv`, and later get its gradient back.

    Args:
        tensor: A tensor of any shape.
        dst: The rank to send to.
        group: The group of ranks in which the message travels. The default is all ranks.
        tag: A number that tells messages apart. The sender and the receiver must give the same one.

    Returns:
        A 0-d zero to add to this rank's loss. Backward through it waits for the tensor's gradient
        from `dst`.

    Example:
        >>> import zgrad.distributed as dist  # under mpiexec -n 2
        >>> from zgrad.distributed.nn.functional import recv, send
        >>> dist.init_process_group()
        >>> x = zgrad.ones(2, requires_grad=True)
        >>> if dist.get_rank() == 0:
        ...     send(x, dst=1).backward()
        ...     assert x.grad.tolist() == [3.0, 3.0]
        ... else:
        ...     (3 * recv(zgrad.empty(2), src=0)).sum().backward()
        >>> dist.destroy_process_group()
    """
    channel_of("send", group)
    messages.send(tensor, dst, group, tag)
    saved = tensor.shape, tensor.dtype, dst, group, tag
    return record_joint("send", zeros(())._array, _send_backward, [tensor, _anchor(tensor)], *saved)


def recv(tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0) -> Tensor:
    """Receive what another rank has passed to `send`. Backward sends the gradient back to it.

    Args:
        tensor: It gives only the shape and the dtype, which must be the sender's.
        src: The rank to receive from, or None for any.
        group: The group of ranks in which the message travels. The default is all ranks.
        tag: A number that tells messages apart. The sender and the receiver must give the same one.

    Returns:
        A new tensor with the sender's values.

    Example:
        >>> import zgrad.distributed as dist  # under mpiexec -n 2
        >>> from zgrad.distributed.nn.functional import recv, send
        >>> dist.init_process_group()
        >>> if dist.get_rank() == 0:
        ...     zero = send(zgrad.tensor([1.0, 2.0]), dst=1)
        ... else:
        ...     assert recv(zgrad.empty(2), src=0).tolist() == [1.0, 2.0]
        >>> dist.destroy_process_group()
    """
    result = _copy("recv", tensor, group)
    src = messages.recv(result, src, group, tag)
    return record_joint("recv", result._array, _recv_backward, [_anchor(tensor)], src, group, tag)


def _copy(op: str, tensor: Tensor, group: Group) -> Tensor:
    channel_of(op, group)
    return fresh_copy(op, tensor)


def _check_linear(name: str, op: ReduceOp) -> None:
    if op not in _LINEAR:
        raise NotImplementedError(f"{name}: only SUM and AVG are differentiable here, got {op}")


def _share(tensor: Tensor, op: ReduceOp, group: Group) -> Tensor:
    return tensor / channel_of("backward", group).size if op is ReduceOp.AVG else tensor


def _reduce_backward(grad: Tensor, dst: int, op: ReduceOp, group: Group) -> Tensor:
    return broadcast(_share(grad, op, group), dst, group)


def _stacked(tensor: Tensor, op: ReduceOp, group: Group) -> Tensor:
    """(...) -> (ranks, ...). This and `_scattered` are each other's gradient rule."""
    dense_array("all_gather", tensor)
    result = empty((channel_of("all_gather", group).size, *tensor.shape), dtype=tensor.dtype)
    collectives.all_gather_into_tensor(result, _share(tensor.detach(), op, group), group)
    return record("all_gather", result._array, _scattered, tensor, op, group)


def _scattered(tensor: Tensor, op: ReduceOp, group: Group) -> Tensor:
    result = empty(tensor.shape[1:], dtype=tensor.dtype)
    collectives.reduce_scatter_tensor(result, tensor, op, group)
    return record("reduce_scatter", result._array, _stacked, tensor, op, group)


def _anchor(tensor: Tensor) -> Tensor | None:
    """A leaf that puts both ends of a message on their tapes, whatever else requires grad."""
    return zeros((), requires_grad=True) if tensor.dtype._has_gradients else None


def _send_backward(
    _grad: Tensor, _: Wanted, shape: Sequence[int], dtype: DType, dst: int, group: Group, tag: int
) -> Grads:
    _check_first_order("send")
    grad = empty(shape, dtype=dtype)
    messages.recv(grad, dst, group, tag)
    return grad, None


def _recv_backward(grad: Tensor, _: Wanted, src: int, group: Group, tag: int) -> Grads:
    _check_first_order("recv")
    messages.send(grad, src, group, tag)
    return (None,)


def _check_first_order(op: str) -> None:
    if grad_mode.enabled:
        raise NotImplementedError(f"{op}: create_graph is not supported")
