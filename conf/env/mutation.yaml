# @package _global_
# A mutator edits a task without changing its answer, and a user must still solve it.
env:
  name: mutation
  level: 0  # 0 to 2, for generated tasks
  mode: menu  # typed: it writes its edits; free: it rewrites the task, and a frozen checker judges
  answers: auto  # listed for generated tasks, written for a file's
  reward: regret  # or frontier, which free text always gets
  attempts: 8
  max_edits: 2
  held_out: [split, table, deny]
  max_task_tokens: 600
  tasks: null  # a JSONL, JSON, CSV or TSV file
  question: question  # its fields
  answer: answer
  encoding: null  # only if it is not UTF-8, UTF-16 or Windows-1252

players: {user: null, mutator: null, checker: null}
