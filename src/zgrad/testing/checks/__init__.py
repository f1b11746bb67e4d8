"""Checking ops and kernels on this machine."""
