"""Arguments for every kernel, and plain definitions of some."""
