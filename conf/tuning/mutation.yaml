# Not measured.
rounds: 2
schedule: {steps: 20, groups: 8, group_size: 8}
warm_start: {max_steps: 20, matches: 8, check_matches: 32}
evaluation: {against: initial, both_ways: false, games: 200, validation_games: 50}
policies:
  mutator:
    algorithm: {learning_rate: 1e-4, entropy: 0.02}

when:
  env.mode=menu:
    policies:
      mutator:
        warm_start: {max_steps: 0}

  # After its warm start the user is sure even when wrong, and attempts that all agree teach nothing.
  # The temperature spreads its listed answers, and the bonus keeps reward from sharpening them again.
  env.tasks=null env.answers=auto,listed:
    policies:
      user:
        sampling: {temperature: 4.0}
        algorithm: {entropy: 0.2}

  env.tasks=null env.answers=auto,listed sampler.name=vllm:
    policies:
      user:
        sampling: {temperature: 2.0}  # the most that vLLM takes
