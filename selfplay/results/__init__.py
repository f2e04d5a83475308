"""Presents runs to people: verdicts, comparisons, plots, the terminal, W&B, the report and the model card."""
