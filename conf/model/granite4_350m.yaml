# Granite 4.0 350M, which learns on a CPU.
defaults:
  - _defaults
  - _self_

name: ibm-granite/granite-4.0-350m
