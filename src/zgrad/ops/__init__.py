"""The public tensor functions, each beside its gradient rule. This folder has what they share."""
