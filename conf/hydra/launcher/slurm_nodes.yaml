# @package _global_
# The GPUs of several nodes.
defaults:
  - slurm_node
  - _self_

hydra:
  launcher:
    nodes: 2
