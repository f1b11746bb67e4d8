"""From files, arrays and data frames to a table's cells, by column and a batch at a time."""
