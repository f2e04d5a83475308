# @package _global_
# Flayer against investigator in the brief view. These are the game's defaults.
defaults:
  - override /env: mindflayer
