# @package _global_
# PPO on the classic medium rules: 112 matches, which are at most 20,160 days.
# Measured with version 1 of the game.
defaults:
  - override /env: alignment
  - override /model: mlp
  - override /algorithm: ppo

env:
  rules: classic

rounds: 2

tuning:
  when:
    algorithm=ppo:
      algorithm: {discount: 0.9, gae_lambda: 0.8}
    algorithm=ppo,reinforce:  # which need no groups
      schedule: {group_size: 1}
