"""From records that a COBOL copybook describes to a table's cells."""
