"""All of a model's parameters as one vector."""

from collections.abc import Iterable

from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of
from zgrad.ops.tensor.joining import cat


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Their elements, end to end."""
    return cat([parameter.flatten() for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter a view of its part of `vec`."""
    listed = list(parameters)
    sizes = [parameter.numel() for parameter in listed]
    if array_of("vector_to_parameters", vec).shape != (sum(sizes),):
        raise RuntimeError(
            f"vector_to_parameters: expected a vector of {sum(sizes)}, got {describe(vec)}"
        )
    for parameter, part in zip(listed, vec.detach().split(sizes), strict=True):
        parameter.data = part.reshape(parameter.shape)
