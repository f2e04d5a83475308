# DeepSpeed also spreads the frozen layers, during an update.
defaults:
  - ddp
  - _self_

name: zero3
