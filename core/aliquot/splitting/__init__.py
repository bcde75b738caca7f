"""Splitting a table into named parts, and checking parts for drift and leaks."""
