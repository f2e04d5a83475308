"""Attention over a prefix tree, on a CPU and on a GPU."""
