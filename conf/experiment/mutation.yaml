# @package _global_
# Mutator against user. The user's steps take more tasks, with fewer moves on each.
# Not measured.
# The manual's figures are for env.level=0.
defaults:
  - override /env: mutation

env:
  attempts: 32
  reward: shared

schedule:
  phases:
    - {learners: [mutator], steps: 20}
    - {learners: [user], steps: 45, groups: 16, group_size: 2}

evaluation:
  budget: 1e-6  # only the start, the warm start and the last round
