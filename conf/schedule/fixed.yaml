# @package _global_
# Learn against opponents that never change: frozen players, or bots.
defaults:
  - _defaults@schedule
  - _self_

schedule:
  name: fixed

evaluation:
  against: players  # so that the run reports what it wins from them
