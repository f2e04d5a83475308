"""Helpers that know no game or model: errors, secrets, stop signals, the terminal, threads and optional imports."""
