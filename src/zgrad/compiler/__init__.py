"""`zgrad.compile`: recording a step's kernels once, and replaying them without its Python."""
