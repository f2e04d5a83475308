"""Plays many matches at once, batching decisions by player. Imports no torch."""
