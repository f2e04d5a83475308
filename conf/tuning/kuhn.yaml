# @package _global_
algorithm:
  entropy: 0.1

schedule:
  steps: 20
  groups: 128
  group_size: 16
