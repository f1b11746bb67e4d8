"""From a table's cells to numbers, categories and dates."""

from zgrad.data.columns.categories import MISSING, UNSEEN
from zgrad.data.columns.description import Column, Description
from zgrad.data.columns.table import Table, read_table, read_table_like

__all__ = ["MISSING", "UNSEEN", "Column", "Description", "Table", "read_table", "read_table_like"]
