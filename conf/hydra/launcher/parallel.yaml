# Jobs side by side on this machine, each with its share of the cores.
defaults:
  - joblib
  - _self_

n_jobs: 2
batch_size: 1
