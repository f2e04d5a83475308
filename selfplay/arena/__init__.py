"""Deals, seats and plays matches, batching their decisions by player. Imports no torch."""
