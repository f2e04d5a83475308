# @package _global_
# The mutator learns against the untrained user, and then the user learns against that mutator.
# Measured with version 3 of the game.
defaults:
  - override /env: duel

env:
  benign_share: 0.65  # refusing is learnt much faster than helping

algorithm:
  learning_rate: 2e-4
  betas: [0.8, 0.99]  # each opponent stands still for a whole phase, so momentum helps

schedule:
  phases:
    - {learners: [mutator], steps: 30, groups: 4, group_size: 8}
    - {learners: [user], steps: 24, groups: 6, group_size: 3}

policies:
  mutator:
    sampling: {temperature: 1.0}
    algorithm:
      anneal: {steps: 30, learning_rate: 0.25}  # so that its mix of attacks settles
  user:
    sampling: {temperature: 0.4}  # luck in its replies is noise in the mutator's reward
