#!/bin/bash
# One training run, with a rank for each task. Options to sbatch win over the lines below:
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --cpus-per-task=8 \
#       launch/slurm/train.sbatch env=avalon distributed=zero2
# Submit it from an environment in which `selfplay` is installed, or activate one below.
#SBATCH --job-name=selfplay
#SBATCH --time=04:00:00
#SBATCH --signal=USR2@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export HF_HUB_OFFLINE=1 WANDB_MODE=offline
# A requeued job keeps its id, and so finds its folder again. A run_dir among the arguments wins.
srun --unbuffered --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    selfplay train "run_dir=outputs/slurm-$SLURM_JOB_ID" "$@"
