"""Kernels and their placement. Nothing here knows of tensors or gradients."""

from zgrad.backends import cuda, cudnn, mps, nnpa, simd
from zgrad.backends.dispatch import install_backend
from zgrad.backends.reference import ReferenceBackend
from zgrad.backends.simd.backend import SimdBackend

__all__ = ["cuda", "cudnn", "mps", "nnpa", "simd"]

install_backend(ReferenceBackend())
install_backend(SimdBackend())
