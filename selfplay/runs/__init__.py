"""Storage: the run folder, its checkpoints and logs, what it is trusted with, and migrations of stored runs."""
