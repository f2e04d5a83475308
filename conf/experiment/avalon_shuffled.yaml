# @package _global_
# A control for the default Avalon run: the same in all but rewards, which are shuffled within each group.
defaults:
  - override /env: avalon

algorithm:
  shuffle_rewards: true
