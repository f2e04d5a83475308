# Measured with version 1 of the game.
# Plain self-play circles around a mixed equilibrium. Entropy pulls the circle in, and a falling rate lets it settle.
algorithm:
  betas: [0.0, 0.99]  # momentum widens the circle
  entropy: 0.2
  anneal: {steps: 160, learning_rate: 0.015, entropy: 0.25}
schedule: {steps: 36, groups: 96, group_size: 16}

when:
  # The magnet takes the place of the entropy bonus. At a higher rate or KL weight, Adam overshoots from step to step.
  algorithm=mmd:
    algorithm:
      learning_rate: 9e-5
      betas: [0.5, 0.99]
      entropy: 0.0
      kl: 0.3
      magnet_steps: 45
      anneal: {steps: 450, learning_rate: 0.07}  # against the noise of sampling
    schedule: {steps: 90, groups: 384, group_size: 4}  # most of that noise is in the deals
