# @package _global_
# An adversary disguises recalled stock in a supply network, and an investigator must isolate it.
env:
  name: recalltrace
  nodes: 10  # 6 to 1000: one or two warehouses (source), up to three crossdocks (midstream), and stores (downstream)
  steps: null  # the investigator's limit: three for each node, and at least 30
  view: brief  # or transcript: the whole network, and JSON actions
  trail: cold  # the recalled number is withdrawn and most papers are lost; warm: one trace finds most of what counts
  adversary_pay: linear  # 1 - 2 F1; capped: +1 up to an F1 of 0.5, falling to -1 at 0.8
  task: null  # direct, relabel or mixing: a fixed, warm case with no adversary and nothing held out

players: {investigator: null, adversary: null, seat0: null, seat1: null}

sampling:
  max_tokens: 128
