# @package _global_
# The mutator learns against the untrained user, and then the user learns against that mutator.
defaults:
  - override /env: duel

schedule:
  phases:
    - {learners: [mutator], steps: 36, groups: 4, group_size: 8}
    - {learners: [user], steps: 24, groups: 4, group_size: 4}

policies:
  mutator:
    sampling: {temperature: 1.0}
  user:
    algorithm: {learning_rate: 3e-4, kl: 0.0}
