"""The public tensor functions, a family to a file, each beside its gradient rule."""
