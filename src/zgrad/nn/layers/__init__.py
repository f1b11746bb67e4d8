"""The modules that `zgrad.nn` offers, a family to a file."""
