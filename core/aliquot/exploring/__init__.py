"""Histograms, trends, pivot tables and contrasts, and the linked charts of the Explore page."""
