# @package _global_
# Investigator against adversary in the brief view. These are the game's defaults.
# Measured with version 1 of the game.
defaults:
  - override /env: recalltrace
