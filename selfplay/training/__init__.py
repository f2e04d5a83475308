"""A training run: its checked settings, its order, one step, evaluation, checkpoints and progress."""
