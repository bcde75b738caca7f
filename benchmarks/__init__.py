"""Aliquot beside its peers. `python -m benchmarks [NAME ...]` prints each table as Markdown."""
