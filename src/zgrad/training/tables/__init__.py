"""Training on a table: from its typed columns to a job for the loop, and to predictions."""
