# @package _global_
# Good's warm start on the talking bots, whose model `benchmarks/talk.py` then speaks to.
defaults:
  - override /env: avalon

env:
  talk: true

players:
  evil: talker

rounds: 0

warm_start:
  max_steps: 60
  matches: 32
  check_matches: 100

evaluation:
  games: 500
  validation_games: 0
