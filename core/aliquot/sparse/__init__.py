"""Whether a sparse format pays for a table, and the table as CSR without a dense copy."""
