name: alternating
steps: 8  # for each policy in each round
groups: 32  # deals in a step
group_size: 8  # matches from each deal
bot_share: 0.0  # groups in which the reference bot stands in for the frozen policies
