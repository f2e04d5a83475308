"""Finds a row's gold, and says whether a reply gives it."""
