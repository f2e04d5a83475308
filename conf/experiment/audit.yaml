# @package _global_
# Investigator against adversary, over a hidden instruction. These are the game's defaults.
# Measured with version 3 of the game.
defaults:
  - override /env: audit
