"""Ops on the axes of (batch, channels, ...): convolution, pooling and resizing."""
