"""The Tensor, and the tape that records its history. The ops are the next layer."""
