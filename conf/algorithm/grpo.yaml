name: grpo
learning_rate: 3e-4
betas: [0.5, 0.99]  # little momentum, because the opponent keeps changing
eps: 1e-8
max_grad_norm: 1.0
clip: 0.2
epochs: 1
minibatches: 1
kl: 0.0  # towards the policy after its warm start
entropy: 0.0
scale_advantages: false
shuffle_rewards: false  # a control: rewards that say nothing about the match
