# @package _global_
# The mutator learns against the untrained user, and then the user learns against that mutator.
defaults:
  - override /env: duel

schedule:
  phases:
    - {learners: [mutator], steps: 24, groups: 2, group_size: 16}
    - {learners: [user], steps: 20, groups: 4, group_size: 4}

policies:
  user:
    algorithm: {learning_rate: 2e-4, kl: 0.0}
