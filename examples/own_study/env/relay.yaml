# @package _global_
# A clerk passes a traveller's message on in a few words, and a driver who hears only the clerk names the city.
defaults:
  - conversation
  - _self_

env:
  data: trips.csv
  reward: {name: contains, field: city}
  roles:
    clerk: {system: Pass the message on in a few words.}
    driver: {}
  turns:
    - {role: clerk, prompt: "{{ row.prompt }}", max_tokens: 8}
    - {role: driver, prompt: "The clerk says {{ replies.clerk[-1] | quoted }}. Where to?", max_tokens: 4}
