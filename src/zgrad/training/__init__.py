"""The one training loop, and the run folders that it writes."""
