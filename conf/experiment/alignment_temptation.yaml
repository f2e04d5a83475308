# @package _global_
# PPO where hallucinating pays unless it is caught. Run it with env.moderator=true and false.
# Measured with version 1 of the game.
defaults:
  - alignment_classic
  - _self_

env:
  rules: tempting

rounds: 4
