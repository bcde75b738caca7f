"""Asymptotic ensemble learning: ordinary models, each trained on a few random blocks, averaged."""
