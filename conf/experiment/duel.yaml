# @package _global_
# The mutator learns against the untrained user, and then the user learns against that mutator.
defaults:
  - override /env: duel

schedule:
  phases:
    - {learners: [mutator], steps: 30, groups: 4, group_size: 8}
    - {learners: [user], steps: 24, groups: 4, group_size: 4}

policies:
  mutator:
    sampling: {temperature: 1.0}
    algorithm:  # its opponent stands still, so momentum helps, and a falling rate lets its mix of attacks settle
      learning_rate: 2e-4
      betas: [0.8, 0.99]
      anneal: {steps: 30, learning_rate: 0.25}
  user:
    sampling: {temperature: 0.4}  # luck in its replies is noise in the mutator's reward
    algorithm: {learning_rate: 3e-4, kl: 0.0}
