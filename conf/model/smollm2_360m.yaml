# SmolLM2-360M-Instruct.
defaults:
  - _defaults
  - _self_

name: HuggingFaceTB/SmolLM2-360M-Instruct
