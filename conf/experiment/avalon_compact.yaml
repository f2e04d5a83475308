# @package _global_
# The real game, from its whole record: each side plays the naive bots, and is taught what `bayes` would have done.
# Not measured.
# The manual's figures are for each side's phase in a run of its own.
defaults:
  - override /env: avalon
  - override /algorithm: dagger

rounds: 8  # enough for both sides to come near their teacher; the rates anneal until round 12

env:
  view: compact

tuning:
  when:
    algorithm=dagger:
      algorithm:
        teacher: bayes  # its Good still wins when imitated badly, which the naive one's does not
        labels: 8

schedule:
  groups: 6
  phases:
    - {learners: [good], steps: 30}
    - {learners: [evil], steps: 20}

policies:
  good:
    algorithm:
      auxiliary: 2.0
      auxiliary_decisions: 2
      anneal: {steps: 360, learning_rate: 0.15}
  evil:
    algorithm:
      auxiliary: 3.0  # a match has one shot at most, so its other decisions also ask who Merlin is
      auxiliary_decisions: 4
      anneal: {steps: 240, learning_rate: 0.15}

evaluation:
  games: 0  # matches in this view are costly, so `selfplay evaluate` tests the rounds of one's choice
