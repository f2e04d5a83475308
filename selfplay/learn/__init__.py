"""Trains policies: advantages, losses, the supervised warm start, and the optimizer under accelerate or DeepSpeed."""
