steps: 8  # in a phase
groups: 32  # deals in a step
group_size: 8  # matches from each deal
phases: null  # a round of one's own: [{learners: [good], steps: 6}, {learners: [evil], steps: 2, groups: 16}]
