"""Linear layers whose weights are divided among ranks."""

from dataclasses import dataclass
from typing import TypeVar

from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor
from zgrad.distributed.collectives import Group, broadcast
from zgrad.distributed.nn import shards
from zgrad.distributed.world import channel_of
from zgrad.nn import functional as F
from zgrad.nn.layers.linear import Linear
from zgrad.nn.module import Module
from zgrad.nn.parameter import Parameter
from zgrad.ops.checks import Device

L = TypeVar("L", bound="_ParallelLinear")


@dataclass(frozen=True)
class _Sharers:
    """The ranks that a parameter is divided among, for `clip_grad_norm_`."""

    group: Group

    def gather(self, norm: Tensor) -> Tensor:
        """Each rank's, as (ranks,). A rank with an empty share may have it in another dtype."""
        size = channel_of("clip_grad_norm_", self.group).size
        return shards.parallel_gather(norm.double().view(1), size, group=self.group).to(norm.dtype)


class _ParallelLinear(Module):
    """Starts as this rank's part of the `nn.Linear` that the group's first rank would make."""

    weight: Parameter
    bias: Parameter | None
    _divided: int  # the weight's dimension

    def __init__(self, whole: Linear, group: Group) -> None:
        super().__init__()
        self.in_features, self.out_features = whole.in_features, whole.out_features
        self.group = group
        first = channel_of(type(self).__name__, group).ranks[0]
        for parameter in whole.parameters():
            broadcast(parameter, first, group)
        self.weight = Parameter(self._part(whole.weight))
        self.register_parameter(
            "bias", None if whole.bias is None else Parameter(self._part(whole.bias))
        )
        for parameter in self.parameters():
            if self._divided < parameter.ndim:
                vars(parameter)["_sharers"] = _Sharers(group)

    def load_linear(self: L, linear: Linear) -> L:
        """Copy in this rank's part of a whole layer, such as a pretrained one.

        Args:
            linear: An `nn.Linear` of the same sizes, with a bias if this layer has one.

        Returns:
            This layer.

        Example:
            >>> import zgrad.distributed as dist
            >>> from zgrad.distributed.nn import ColumnParallelLinear
            >>> dist.init_process_group()
            >>> whole, x = nn.Linear(4, 6), zgrad.ones(2, 4)
            >>> layer = ColumnParallelLinear(4, 6).load_linear(whole)
            >>> zgrad.allclose(layer(x), whole(x), atol=1e-6)
            True
            >>> dist.destroy_process_group()
        """
        self.load_state_dict({name: self._part(p) for name, p in linear.named_parameters()})
        return self

    def extra_repr(self) -> str:
        return f"{self._settings('in_features', 'out_features')}, bias={self.bias is not None}"

    def _part(self, whole: Tensor) -> Tensor:
        if self._divided < whole.ndim:
            return shards.parallel_split(whole.detach(), self._divided, self.group)
        return whole.detach()


class ColumnParallelLinear(_ParallelLinear):
    """A linear layer of which each rank computes a share of the outputs.

    Call it with an `input` of shape (..., in_features), which is the same on every rank. `weight`
    is of shape (share, in_features). It starts as this rank's part of the `nn.Linear` that the
    group's first rank would make.

    Args:
        in_features: The width of the whole input.
        out_features: The width of the whole result.
        bias: Whether the layer has a bias, of shape (share,).
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.
        gather_output: Whether every rank gets the whole result, of shape (..., out_features).
            Otherwise each gets its own share, which a `RowParallelLinear` can take as it is.
        group: The ranks that share the layer. The default is all ranks.

    Example:
        >>> import zgrad.distributed as dist
        >>> from zgrad.distributed.nn import ColumnParallelLinear
        >>> dist.init_process_group()
        >>> ColumnParallelLinear(4, 6)(zgrad.ones(2, 4)).shape
        zgrad.Size([2, 6])
        >>> dist.destroy_process_group()
    """

    _divided = 0

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
        *,
        gather_output: bool = True,
        group: Group = None,
    ) -> None:
        super().__init__(Linear(in_features, out_features, bias, device, dtype), group)
        self.gather_output = gather_output

    def forward(self, input: Tensor) -> Tensor:
        part = F.linear(shards.parallel_copy(input, self.group), self.weight, self.bias)
        if self.gather_output:
            return shards.parallel_gather(part, self.out_features, group=self.group)
        return part


class RowParallelLinear(_ParallelLinear):
    """A linear layer of which each rank weighs a share of the inputs.

    Call it with an `input` of shape (..., in_features), and every rank gets the whole result, of
    shape (..., out_features). `weight` is of shape (out_features, share). It starts as this rank's
    part of the `nn.Linear` that the group's first rank would make.

    Args:
        in_features: The width of the whole input.
        out_features: The width of the whole result.
        bias: Whether the layer has a bias. Every rank holds all of it.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.
        input_is_parallel: Whether each rank passes only its own share of the input, as a
            `ColumnParallelLinear` without `gather_output` returns it.
        group: The ranks that share the layer. The default is all ranks.

    Example:
        >>> import zgrad.distributed as dist
        >>> from zgrad.distributed.nn import ColumnParallelLinear, RowParallelLinear
        >>> dist.init_process_group()
        >>> up = ColumnParallelLinear(4, 16, gather_output=False)
        >>> down = RowParallelLinear(16, 4, input_is_parallel=True)
        >>> down(up(zgrad.ones(2, 4)).relu()).shape
        zgrad.Size([2, 4])
        >>> dist.destroy_process_group()
    """

    _divided = 1

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
        *,
        input_is_parallel: bool = False,
        group: Group = None,
    ) -> None:
        super().__init__(Linear(in_features, out_features, bias, device, dtype), group)
        self.input_is_parallel = input_is_parallel

    def forward(self, input: Tensor) -> Tensor:
        part = input if self.input_is_parallel else shards.parallel_split(input, group=self.group)
        total = shards.parallel_all_reduce(F.linear(part, self.weight), self.group)
        return total if self.bias is None else total + self.bias.to(total.dtype)
