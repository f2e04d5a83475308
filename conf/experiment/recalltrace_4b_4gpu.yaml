# @package _global_
# RecallTrace with JSON actions, on Qwen3-4B and 4 GPUs: 2 vLLM servers and 2 training ranks.
# Not run.
defaults:
  - recalltrace_4b_1gpu
  - _self_

schedule:
  groups: 32

warm_start:
  matches: 8
