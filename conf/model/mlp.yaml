# No language model: a small network, in games that give their state as numbers.
defaults:
  - _defaults
  - _self_

name: mlp
