# @package _global_
# Hidden roles for 5 to 10 players: Good against Evil, with or without talk.
env:
  name: avalon
  players: 5  # 5 to 10
  roles: []  # any of percival, morgana, mordred, oberon
  assassin: assassin  # the Evil role that shoots; morgana, mordred, oberon or minion plays in its place
  merlin: true  # false: no Merlin, no Percival, no Assassin and no shot
  fifth_vote: forced  # the fifth team goes whatever the vote, as in AvalonBench; printed: five rejections lose the game
  merlin_sees_oberon: true  # published rules differ on this
  view: brief  # or compact or transcript, which hold the whole record
  talk: false  # statements before each proposal and before the assassination
  # A Servant's brief also marks who voted for a lost team without being on it. On for the brief without talk.
  backers: ${tuned:false}
  assassination: chosen  # uniform, a control in which the game draws the target; anyone: from all seats, Evil's own too

players: {
  good: null, evil: null,
  merlin: null, percival: null, servant: null,
  assassin: null, morgana: null, mordred: null, oberon: null, minion: null,
  seat0: null, seat1: null, seat2: null, seat3: null, seat4: null,
  seat5: null, seat6: null, seat7: null, seat8: null, seat9: null
}

tuning:
  when:
    env.view=brief env.talk=false:
      env: {backers: true}
