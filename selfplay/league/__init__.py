"""Who learns when, and against whom. Imports no torch."""
