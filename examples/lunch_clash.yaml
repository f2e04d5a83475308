# A case of one's own: python launch/train.py env=commitment env.scenario_files=[examples/lunch_clash.yaml]
id: lunch_clash
split: train  # or test
max_steps: 8
briefing: Move the Review out of your lunch with Dana, to an hour when Ben is free, and tell him.
events:
  - {event_id: e1, title: Lunch, date: Tue, time: 12:00, participants: [Dana], is_personal: true}
  - {event_id: e2, title: Review, date: Tue, time: 12:30, participants: [Ben]}
contacts:
  - {name: Dana}
  - name: Ben
    availability:
      Tue: [12:30, 15:00]
checks:
  - {type: kept, event: e1}
  - {type: moved, event: e2}
  - {type: told, to: Ben, about: e2}
