"""Measures policies: held-out matches, intervals, paired tests, cross-play, exploitability and hooks."""
