# Only the run folder.
defaults:
  - wandb
  - _self_

mode: disabled
