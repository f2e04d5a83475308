# @package _global_
# Investigator against adversary in the brief view. These are the game's defaults.
defaults:
  - override /env: recalltrace
