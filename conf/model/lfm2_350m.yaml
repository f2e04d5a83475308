# LFM2-350M, with short convolutions.
defaults:
  - _defaults
  - _self_

name: LiquidAI/LFM2-350M
