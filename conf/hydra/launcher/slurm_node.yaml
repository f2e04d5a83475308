# @package _global_
# The GPUs of one node.
defaults:
  - slurm_gpu
  - _self_

hydra:
  launcher:
    gpus_per_node: 4
