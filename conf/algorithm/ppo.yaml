# Advantages from a learnt value, by GAE.
defaults:
  - _defaults
  - _self_

name: ppo
discount: 1.0
gae_lambda: 0.95
value_weight: 0.1
