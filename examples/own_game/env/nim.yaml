# @package _global_
env:
  name: nim.py  # seen from the folder in which the command runs
  most_stones: 8

players: {player: null, first: null, second: null}
