"""Proximal policy optimisation, with a value head on the policy's own hidden state."""

from collections.abc import Sequence

from selfplay.config.sections import Positive, Share
from selfplay.learn.algorithm import Algorithm, Credit
from selfplay.learn.credit import Context, Play, generalised_advantages


class Ppo(Algorithm):
    has_value_head = True

    discount: Share = 1.0
    gae_lambda: Share = 0.95
    value_weight: Positive = 0.1
    """The weight of the value loss, which trains the adapter too."""

    def credit(self, plays: Sequence[Play], context: Context) -> Credit:
        expected = iter(context.values([trace for play in plays for trace in play.traces]))
        advantages, targets = [], []
        for play in plays:
            values = [next(expected) for _ in play.traces]
            advantages.append(generalised_advantages(play, values, self.discount, self.gae_lambda))
            targets.append([advantage + value for advantage, value in zip(advantages[-1], values, strict=True)])
        return Credit(advantages, targets, self.value_weight)
