# @package _global_
# The Flayer in free speech, which the grammar referees, against the rule-based investigators.
# Measured with version 2 of the game.
defaults:
  - override /env: mindflayer

rounds: 1

env:
  view: transcript

model:
  lora_rank: 16
  lora_alpha: 32
  chunk_tokens: 1536  # a whole step of the warm start, so that no token is computed twice

players:
  investigator: rules

sampling:
  max_tokens: 32  # the bot's longest sentence has about 20

warm_start: {max_steps: 72, matches: 3, check_every: 24}

schedule: {steps: 10, groups: 3, group_size: 4}

evaluation: {games: 80, both_ways: false}
