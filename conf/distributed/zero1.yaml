# DeepSpeed spreads the optimizer's state.
defaults:
  - ddp
  - _self_

name: zero1
