"""Batched rows with the model's own cache, for models that the prefix tree cannot serve."""
