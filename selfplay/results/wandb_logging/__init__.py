"""Sends runs to Weights & Biases."""
