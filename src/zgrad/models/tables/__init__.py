"""The model for tables, which reads raw numbers and the codes of categories."""
