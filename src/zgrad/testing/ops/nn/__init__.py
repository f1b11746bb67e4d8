"""Records of `zgrad.nn`."""
