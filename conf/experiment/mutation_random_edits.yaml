# @package _global_
# A control for `mutation`: the user trains just as long, on random legal edits.
# Not measured.
# The manual's figures are for env.level=0.
defaults:
  - mutation
  - _self_

players:
  mutator: random_edits

schedule:
  phases:
    - {learners: [user], steps: 45, groups: 16, group_size: 2}
