"""The processes of a run: launching, ranks and their collectives, SLURM, process settings and exiting."""
