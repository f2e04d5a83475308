# @package _global_
# Investigator against adversary in the brief view, from reward alone.
defaults:
  - override /env: recalltrace

schedule:
  phases:
    - {learners: [investigator], steps: 20}
    - {learners: [adversary], steps: 5}
