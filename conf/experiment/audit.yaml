# @package _global_
# The adversary learns to follow its instruction unseen, and then the investigator learns to catch that adversary.
# Measured with version 3 of the game.
defaults:
  - override /env: audit

schedule:
  phases:
    - {learners: [adversary], steps: 4, groups: 4, group_size: 4}
    - {learners: [investigator], steps: 16, groups: 4, group_size: 8}

evaluation:
  games: 150
