# @package _global_
# A game of your own, which env=file.py:Name picks.
env:
  name: ???

players: {}
