"""Taking a run's steps, whatever its task."""
