"""Every kernel in plain NumPy: the definition of "right", and the fallback for all else."""
