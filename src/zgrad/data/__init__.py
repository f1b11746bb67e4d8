"""Datasets and readers of users' files. The public part is `zgrad.utils.data`."""
