# @package _global_
# A program of your own plays each row against an OpenAI-compatible URL, and returns the reward.
env:
  name: agent
  data: null  # a file, a folder of splits, hf:ID or file.py:function; null, with no agent, makes up sums
  encoding: null  # of a file, if it is not UTF-8
  data_options: {}  # for the generator, or for `datasets`
  split_by: prompt  # what the model is shown; or row, for the hash of all columns
  shown: []  # the columns that the agent shows; by default the prompt's, or else all but the id and the answer
  agent: null  # file.py:run, where run(row, base_url) returns a number or a dict by role
  roles: [assistant]  # with several, a request's `model` names the role
  agent_seconds: 300.0  # for a match, without the time for which it waits for replies
  max_requests: 64  # completions in a match
  worst: 0.0  # the pay for raising or overrunning, unless the agent has returned less
  max_failures: 90  # among the last 100 rows played; then the run stops
  shared_loop: null  # one event loop for all matches; null: only if an async client or lock outlives a match
  patience: 0.25  # seconds for which a batch is held for agents that are busy

players: {}
