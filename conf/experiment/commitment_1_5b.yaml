# @package _global_
# The assistant on all fifteen families, on Qwen2.5-1.5B and one GPU, from reward alone.
# Not run.
defaults:
  - override /env: commitment
  - override /model: qwen2_5_1_5b

env:
  families: [all]

model: {lora_rank: 16, lora_alpha: 32}

rounds: 4

sampling:
  max_tokens: 512

algorithm:
  learning_rate: 5e-6

schedule: {steps: 30, groups: 15, group_size: 4}

warm_start:
  max_steps: 0

evaluation: {games: 450, validation_games: 150}
