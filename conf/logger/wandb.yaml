# W&B: online if there is a key, and otherwise offline.
mode: auto  # online when a key is set, otherwise offline
project: selfplay
entity: null
group: null  # in a sweep, the name of its folder
name: null  # the name of the run's folder
tags: []
notes: null
artifacts: false  # upload each round's adapters
