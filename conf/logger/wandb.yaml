mode: auto  # online when a key is set, otherwise offline
project: selfplay
entity: null
