# Optuna searches for the best `objective`. Name ranges on the command line, as in 'algorithm.kl=interval(0,0.1)'.
defaults:
  - optuna
  - _self_

direction: maximize
n_trials: 20
n_jobs: 1  # trials that are drawn together; raise it with a parallel launcher
sampler:
  seed: 0  # a repeated sweep then draws the same trials, and finds them finished
  n_startup_trials: 5
params:
  algorithm.learning_rate: tag(log, interval(1e-5, 3e-3))
