"""Splitting a table into named parts, and checking parts for drift and leaks.

A split reads its source twice. The first pass counts the rows and keeps the few keys that decide
their parts. The second writes each row to the part that was dealt to its position.
"""
