"""Faster linear layers, norms, MLPs and LM head, and the reuse of sampling's activations in training."""
