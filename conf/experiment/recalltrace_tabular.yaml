# @package _global_
# RecallTrace without a language model, in under a minute.
# Measured with version 1 of the game.
defaults:
  - override /env: recalltrace
  - override /model: tabular

rounds: 5

schedule:
  phases:
    - {learners: [investigator], steps: 12, groups: 16}
    - {learners: [adversary], steps: 4, groups: 16}
