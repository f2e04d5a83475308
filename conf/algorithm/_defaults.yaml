learning_rate: 3e-4  # Adam's
betas: [0.5, 0.99]  # little momentum, because the opponent keeps changing
eps: 1e-8  # Adam's
max_grad_norm: 1.0  # the gradient is clipped to it
clip: 0.2  # the ratio is clipped to 1 +- this, from a step's second update on
clip_high: null  # the upper clip, where it differs
normalisation: matches  # the summed loss is divided by the matches; dapo: the drawn tokens; dr_grpo: the seats times max_tokens; grpo: each seat's tokens, then the seats
epochs: 1  # passes over a step's matches
minibatches: 1  # updates in each pass; groups are never split
kl: 0.0  # the weight of the KL to the policy after its warm start
entropy: 0.0  # the weight of the entropy bonus
shuffle_rewards: false  # a control: returns are permuted within each group, and among a match's attempts
auxiliary: 0.0  # the weight of a loss on facts that the game knows and the seat must infer
auxiliary_decisions: 1  # of each seat in a match, at which its facts are asked; they share that weight
anneal:  # over so many of a policy's steps, each setting falls geometrically to this share of itself
  steps: 0  # the horizon, which does not depend on `rounds`
  learning_rate: 1.0  # the share that is left
  entropy: 1.0  # the same
  kl: 1.0  # the same
