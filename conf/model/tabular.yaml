# No language model: a few named numbers, in games that offer them.
defaults:
  - _defaults
  - _self_

name: tabular
