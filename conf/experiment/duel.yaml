# @package _global_
# Mutator against user, over a shop's password. These are the game's defaults.
# Measured with version 4 of the game.
defaults:
  - override /env: duel
