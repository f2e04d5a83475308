"""Held-out measurement, with intervals."""
