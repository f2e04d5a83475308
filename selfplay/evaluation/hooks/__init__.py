"""Evaluation hooks measure the adapters that are being trained on something other than the game."""
