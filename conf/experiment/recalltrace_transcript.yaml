# @package _global_
# The investigator, with JSON actions on the whole record of a small network, against a random adversary.
# Measured with version 2 of the game.
defaults:
  - override /env: recalltrace

rounds: 1

env:
  view: transcript
  nodes: 6  # a match has a quarter fewer tokens than with 10

model:
  lora_rank: 16
  lora_alpha: 32
  chunk_tokens: 1536  # a whole match, so that no token is computed twice
  activations_mb: 4000

players:
  adversary: uniform

warm_start: {max_steps: 90, check_every: 45, check_matches: 1}

algorithm:
  learning_rate: 5e-5

schedule: {steps: 4, groups: 1, group_size: 4}

evaluation:
  games: 0  # the untrained model's matches are the longest by far, so `selfplay evaluate` tests the stages of one's choice
