# @package _global_
# An adversary disguises recalled stock in a supply network, and an investigator must isolate it.
env:
  name: recalltrace
  nodes: 10  # 6 to 1000
  steps: null  # three for each node, and at least 30
  view: brief  # or transcript: the whole network, and JSON actions
  trail: cold  # or warm: stock under the recalled number is still there, and one trace finds most of what counts
  task: null  # direct, relabel or mixing: a fixed case without an adversary

players: {investigator: null, adversary: null, seat0: null, seat1: null}
