"""Presents runs to people: verdicts, comparisons, tables, the terminal, W&B, the report and the model card."""
