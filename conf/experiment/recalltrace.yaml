# @package _global_
# Investigator against adversary in the brief view, from reward alone.
defaults:
  - override /env: recalltrace

schedule:
  phases:
    - {learners: [investigator], steps: 20, groups: 64}
    - {learners: [adversary], steps: 5}

evaluation:
  both_ways: false
  validation_games: 0
