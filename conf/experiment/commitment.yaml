# @package _global_
# The assistant on the five easy families: a warm start on the solver's plans, then reward.
defaults:
  - override /env: commitment

rounds: 1

warm_start:
  max_steps: 220
  check_every: 30
  check_matches: 30

schedule:
  steps: 20
