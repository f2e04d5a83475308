"""Runs training: the validated experiment, its steps, evaluations, checkpoints and logging, and a sweep's jobs."""
