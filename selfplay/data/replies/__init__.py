"""Reads what a reply says: its answers, numbers, denials and corrections."""
