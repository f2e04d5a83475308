# @package _global_
# A control for the default Avalon run: rewards are shuffled within each group, so they say nothing.
defaults:
  - override /env: avalon

algorithm:
  shuffle_rewards: true
