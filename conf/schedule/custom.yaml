# A schedule of your own, which schedule=file.py:Name picks.
defaults:
  - _defaults
  - _self_

name: ???
