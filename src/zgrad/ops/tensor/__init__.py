"""The functions of `zgrad` that make, arrange and reduce tensors."""
