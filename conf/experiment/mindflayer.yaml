# @package _global_
# Flayer against investigator in the brief view, from reward alone. These are the game's defaults.
defaults:
  - override /env: mindflayer
