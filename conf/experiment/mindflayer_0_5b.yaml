# @package _global_
# The Flayer in free speech, on a 4-bit Qwen2.5-0.5B and one GPU, against the rule-based investigators.
# Not run.
defaults:
  - override /env: mindflayer
  - override /model: qwen2_5_0_5b

env:
  view: transcript

model: {four_bit: true, lora_rank: 16, lora_alpha: 32}

players:
  investigator: rules

rounds: 4

sampling: {temperature: 0.9, max_tokens: 128}

algorithm:
  learning_rate: 5e-6

schedule: {steps: 60, groups: 4, group_size: 4}

curriculum:
  window: 20

warm_start: {max_steps: 190, matches: 4, learning_rate: 5e-5, check_every: 40, check_matches: 25}

evaluation: {games: 400, validation_games: 100}
