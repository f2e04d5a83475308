# @package _global_
# Three-card poker, small enough to measure exploitability exactly.
env:
  name: kuhn

players: {player: null, first: null, second: null, seat0: null, seat1: null}
