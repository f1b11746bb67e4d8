"""The functions of `zgrad.primitives`."""
