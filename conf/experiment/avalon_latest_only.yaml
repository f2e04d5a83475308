# @package _global_
# A control for `avalon_league`: as many matches, all of them against the latest rival.
# Measured with version 1 of the game.
defaults:
  - avalon_league
  - _self_

league: {uniform: 0, prioritised: 0, bots: 0}

policies:
  good:
    league: {uniform: 0}
