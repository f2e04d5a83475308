"""Compares runs: loads them, selects their stages, and pairs their held-out cases."""
