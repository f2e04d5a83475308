# @package _global_
# The mutator alone, against a user that stays as its warm start left it. benchmarks/mutation.py measures it.
defaults:
  - override /env: mutation

rounds: 1

env:
  attempts: 32

schedule:
  phases:
    - {learners: [mutator], steps: 110, group_size: 16}

policies:
  mutator:
    algorithm: {learning_rate: 3e-4}

evaluation:
  games: 0
