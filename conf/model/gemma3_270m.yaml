# Gemma 3 270M, whose licence must be accepted on the hub.
defaults:
  - _defaults
  - _self_

name: google/gemma-3-270m-it
