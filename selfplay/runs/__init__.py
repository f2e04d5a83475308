"""The run folder, which is the truth, and its views: terminal, W&B and report."""
