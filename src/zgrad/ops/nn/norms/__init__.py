"""Normalisation: of rows, of channels, and fused with a neighbouring op."""
