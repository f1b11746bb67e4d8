"""Normalising layers. Each weight starts at 1, and each bias at 0."""

from typing import ClassVar

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn import init
from zgrad.nn.layers.stateless import Stateless
from zgrad.nn.module import Module
from zgrad.nn.parameter import Parameter, blank_parameter
from zgrad.ops.checks import Device, array_of
from zgrad.ops.nn.spatial.windows import as_batch
from zgrad.ops.shapes import Sizes, new_shape
from zgrad.ops.tensor.creation import empty


class _Affine(Module):
    weight: Parameter | None

    def __init__(self, shape: Sizes, device: Device, dtype: DType | None, **present: bool) -> None:
        super().__init__()
        for name, wanted in present.items():
            self.register_parameter(name, blank_parameter(shape, device, dtype) if wanted else None)

    def reset_parameters(self) -> None:
        """Set the weight to 1, and any bias to 0."""
        for name, parameter in self.named_parameters(recurse=False):
            init.constant_(parameter, 1 if name == "weight" else 0)


class _RowNorm(_Affine):
    def __init__(self, shape: Sizes, device: Device, dtype: DType | None, **present: bool) -> None:
        shape = new_shape(type(self).__name__, (shape,))
        super().__init__(shape, device, dtype, **present)
        self.normalized_shape, self.elementwise_affine = shape, present["weight"]
        self.reset_parameters()

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {self._settings('eps', 'elementwise_affine')}"


class LayerNorm(_RowNorm):
    """Computes `(input - mean) / sqrt(variance + eps) * weight + bias` over the last dimensions.

    It takes a tensor of shape (..., *normalized_shape), and gives one of the same shape.

    Args:
        normalized_shape: The last size of the input, or a sequence of its last sizes. The
            statistics are taken over those dimensions.
        eps: A small number that is added to the variance.
        elementwise_affine: Whether there are a trained `weight` and `bias` of `normalized_shape`,
            which start at 1 and 0.
        bias: Whether there is a `bias` beside the `weight`.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.

    Example:
        >>> nn.LayerNorm(3)(zgrad.tensor([[1.0, 2.0, 6.0], [10.0, 20.0, 60.0]])).detach()
        tensor([[-0.9258, -0.4629,  1.3887],
                [-0.9258, -0.4629,  1.3887]])
    """

    bias: Parameter | None

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        bias = elementwise_affine and bias
        super().__init__(normalized_shape, device, dtype, weight=elementwise_affine, bias=bias)
        self.eps = eps

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_RowNorm):
    """Computes `input / sqrt(mean(input ** 2) + eps) * weight` over the last dimensions.

    It takes a tensor of shape (..., *normalized_shape), and gives one of the same shape.

    Args:
        normalized_shape: The last size of the input, or a sequence of its last sizes. The
            statistics are taken over those dimensions.
        eps: A small number that is added to the mean square. The default is the machine epsilon of
            float32, or of float64 for such an input.
        elementwise_affine: Whether there is a trained `weight` of `normalized_shape`, which starts
            at 1.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.

    Example:
        >>> nn.RMSNorm(2)(zgrad.tensor([3.0, 4.0])).detach()
        tensor([0.8485, 1.1314])
    """

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(normalized_shape, device, dtype, weight=elementwise_affine)
        self.eps = eps

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Affine):
    """Standardises each group of channels, separately for each item of the batch.

    It takes a tensor of shape (batch, num_channels, ...), and gives one of the same shape. It does
    the same in training and in evaluation.

    Args:
        num_groups: The number of groups, which must divide `num_channels`.
        num_channels: The number of channels.
        eps: A small number that is added to the variance.
        affine: Whether each channel has a trained `weight` and `bias`, which start at 1 and 0.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.
        bias: Whether there is a `bias` beside the `weight`.

    Example:
        >>> nn.GroupNorm(2, 6)(zgrad.tensor([[1.0, 2.0, 6.0, 10.0, 20.0, 60.0]])).detach()
        tensor([[-0.9258, -0.4629,  1.3887, -0.9258, -0.4629,  1.3887]])
    """

    bias: Parameter | None

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: {num_channels} channels do not divide into {num_groups} groups"
            )
        super().__init__(num_channels, device, dtype, weight=affine, bias=affine and bias)
        self.eps, self.affine = eps, affine
        self.num_groups, self.num_channels = num_groups, num_channels
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        settings = self._settings("eps", "affine")
        return f"{self.num_groups}, {self.num_channels}, {settings}, bias={self.bias is not None}"


class _TrackingNorm(_Affine):
    """May keep running statistics while it trains, and then uses those in evaluation."""

    _ranks: ClassVar[tuple[int, ...]]
    bias: Parameter | None
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, device, dtype, weight=affine, bias=affine and bias)
        self.eps, self.affine = eps, affine
        self.num_features, self.momentum = num_features, momentum
        self.track_running_stats = track_running_stats
        for name, shape, kind in (
            ("running_mean", (num_features,), dtype),
            ("running_var", (num_features,), dtype),
            ("num_batches_tracked", (), dtypes.int64),
        ):
            buffer = empty(shape, device=device, dtype=kind) if track_running_stats else None
            self.register_buffer(name, buffer)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches so far: the mean is 0, and the variance 1."""
        for name, buffer in self.named_buffers(recurse=False):
            buffer.fill_(1 if name == "running_var" else 0)

    def reset_parameters(self) -> None:
        """Reset the running statistics, the weight and the bias."""
        self.reset_running_stats()
        super().reset_parameters()

    def _check_rank(self, input: Tensor) -> None:
        name = type(self).__name__
        if array_of(name, input).ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ValueError(f"{name}: expected {ranks} dimensions, got shape {list(input.shape)}")

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, {self._settings('eps', 'momentum', 'affine')},"
            f" bias={self.bias is not None}, {self._settings('track_running_stats')}"
        )


class _BatchNorm(_TrackingNorm):
    """With no `momentum`, the running statistics are the plain average of all batches so far."""

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        momentum, mean, variance = self.momentum or 0.0, self.running_mean, self.running_var
        if self.training and not self.track_running_stats:
            mean = variance = None
        elif self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:
                momentum = 1 / int(self.num_batches_tracked)
        measured = self.training or mean is None
        tensors = mean, variance, self.weight, self.bias
        return F.batch_norm(input, *tensors, measured, momentum, self.eps)


class _InstanceNorm(_TrackingNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        options = self.training or not self.track_running_stats, self.momentum or 0.0, self.eps
        return as_batch(lambda x: F.instance_norm(x, *tensors, *options), input, self._ranks[-1])


class BatchNorm1d(_BatchNorm):
    """Standardises each channel of vectors or sequences across the batch.

    It takes a tensor of shape (batch, channels) or (batch, channels, length), and gives one of the
    same shape. Training uses the batch's mean and variance, and updates `running_mean` and
    `running_var`, which evaluation uses instead.

    Args:
        num_features: The number of channels.
        eps: A small number that is added to the variance.
        momentum: The share of each batch in the running statistics. With None, they are the plain
            average of all batches.
        affine: Whether each channel has a trained `weight` and `bias`, which start at 1 and 0.
        track_running_stats: Whether to keep running statistics. Without them, evaluation uses the
            batch's own.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.
        bias: Whether there is a `bias` beside the `weight`.

    Example:
        >>> norm = nn.BatchNorm1d(1)
        >>> norm(zgrad.tensor([[1.0], [2.0], [6.0]])).detach()
        tensor([[-0.9258],
                [-0.4629],
                [ 1.3887]])
        >>> norm.running_mean
        tensor([0.3000])
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardises each channel of images across the batch and the pixels.

    It takes a tensor of shape (batch, channels, height, width), and gives one of the same shape.
    Training uses the batch's mean and variance, and updates `running_mean` and `running_var`, which
    evaluation uses instead.

    Args:
        num_features: The number of channels.
        eps: A small number that is added to the variance.
        momentum: The share of each batch in the running statistics. With None, they are the plain
            average of all batches.
        affine: Whether each channel has a trained `weight` and `bias`, which start at 1 and 0.
        track_running_stats: Whether to keep running statistics. Without them, evaluation uses the
            batch's own.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.
        bias: Whether there is a `bias` beside the `weight`.

    Example:
        >>> norm = nn.BatchNorm2d(1)
        >>> norm(zgrad.tensor([[[[1.0, 2.0, 6.0]]]])).detach()
        tensor([[[[-0.9258, -0.4629,  1.3887]]]])
        >>> norm.running_mean
        tensor([0.3000])
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Standardises each channel of (batch, channels, depth, height, width) across the batch."""

    _ranks = (5,)


class InstanceNorm1d(_InstanceNorm):
    """Standardises each item's channels of ([batch], channels, length)."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Standardises each item's channels of ([batch], channels, height, width)."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Standardises each item's channels of ([batch], channels, depth, height, width)."""

    _ranks = (4, 5)


class LocalResponseNorm(Stateless):
    """`input / (k + alpha * m) ** beta`, where m is the mean square of `size` nearby channels."""

    _function = staticmethod(F.local_response_norm)

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__(**arguments_in(locals()))
