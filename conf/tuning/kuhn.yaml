# @package _global_
# Plain self-play circles around a mixed equilibrium. Entropy pulls the circle in, and a falling rate lets it settle.
algorithm:
  betas: [0.0, 0.99]  # momentum widens the circle
  entropy: 0.2
  anneal:
    steps: 160
    learning_rate: 0.015
    entropy: 0.25

schedule:
  steps: 36
  groups: 96
  group_size: 16
