"""The functions of `zgrad.nn.functional`, and the fused ops of the pretrained models."""
