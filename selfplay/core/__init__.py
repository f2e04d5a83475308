"""The vocabulary that every other part shares. Imports no torch."""
