defaults:
  - wandb
  - _self_

mode: offline
