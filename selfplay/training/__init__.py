"""A run in progress: its checked settings, its ranks and folder, its steps, evaluations, checkpoints and progress."""
