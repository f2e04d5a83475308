# DeepSpeed spreads the optimizer's state and the gradient.
defaults:
  - ddp
  - _self_

name: zero2
