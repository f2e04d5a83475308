# @package _global_
env:
  name: kuhn

players: {player: null, first: null, second: null, seat0: null, seat1: null}
