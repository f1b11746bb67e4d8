"""Samples of every op and kernel, and the runners that check them on this machine."""
