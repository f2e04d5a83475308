"""Several processes on one run: how they were launched, how they talk, and SLURM."""
