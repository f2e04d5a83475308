# @package _global_
# One task without a GPU, and the base of the other SLURM presets.
defaults:
  - submitit_slurm@hydra.launcher
  - _self_

hydra:
  launcher:
    name: selfplay
    account: null
    partition: null
    setup: []  # shell lines before the job, such as "module load cuda"
    timeout_min: 240
    signal_delay_s: 300  # time to end a step and save
    max_num_timeout: 20  # requeues after a time-out; those after pre-emption are not counted
    cpus_per_task: 1
    stderr_to_stdout: true
    additional_parameters: {requeue: true}
  job:
    env_set:  # compute nodes seldom reach the internet
      HF_HUB_OFFLINE: "1"
      WANDB_MODE: offline
