"""Tool calls in the format of a model's own chat template."""
