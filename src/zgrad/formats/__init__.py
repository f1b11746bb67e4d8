"""File formats. Files are little-endian on every host, and nothing is ever pickled."""
