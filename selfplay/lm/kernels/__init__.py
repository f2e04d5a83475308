"""Faster forms of a stock model's linear layers, norms and MLPs, and the activations that they reuse."""
