# @package _global_
# One GPU.
defaults:
  - slurm
  - _self_

hydra:
  launcher:
    gpus_per_node: 1
    tasks_per_node: ${.gpus_per_node}  # a rank for each GPU
    cpus_per_task: 8
    mem_per_cpu: 8G
