# @package _global_
# Flayer against investigator in the brief view. These are the game's defaults.
# Measured with version 2 of the game.
defaults:
  - override /env: mindflayer
