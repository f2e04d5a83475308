# @package _global_
# An assistant answers each row's prompt, and a reward scores its reply.
defaults:
  - conversation
  - _self_

env:
  name: task
  data: null  # a file, a folder of splits, hf:ID, file.py:function or reasoning-gym:NAME; null makes up sums
  prompt_field: null  # the first of prompt, question, problem, query, request, instruction, messages
  tool_history: true  # a prompt may hold earlier calls and results; false sets such rows aside
  reward: null  # file.py:function, a built-in name or a list of parts; null grades against the row's `answer`
  tools: null  # the assistant's: file.py:function, file.py:Class, a list of them, or classes by the row's `environment`
  repeats: 0  # further questions from the simulated user
  roles:
    assistant:
      system: "{{ row.system | default('') }}"
    simulated_user:
      system: "You asked an assistant {{ row.whole_task | quoted }}. Write your next short message to it."
      player: base
  turns:
    - role: assistant
      prompt: "{{ row.whole_task }}"  # the prompt with the row's context and choices
      examples: ["{{ row.right_reply }}"]
    - turns:
        - role: simulated_user
          prompt: "It replied {{ replies.assistant[-1] | quoted }}."
        - role: assistant
          prompt: "{{ replies.simulated_user[-1] }}"
          examples: ["{{ row.right_reply }}"]

players: {assistant: null, simulated_user: null, judge: null}

tuning:
  sampling: {max_tokens: 256}
  when:
    env.data=null env.tools=null:  # a sum needs few
      sampling: {max_tokens: 8}
