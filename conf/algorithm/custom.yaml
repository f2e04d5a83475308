# An algorithm of your own, which algo=file.py:Name picks.
defaults:
  - _defaults
  - _self_

name: ???
