"""Finding the Python state that a recording depends on, and guarding it."""
