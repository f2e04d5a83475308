# W&B, offline in the run folder.
defaults:
  - wandb
  - _self_

mode: offline
