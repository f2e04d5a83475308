"""A loss of one's own: REINFORCE that pushes bad replies down harder than it pulls good ones up.

python launch/train.py env=kuhn algo=examples/weighted_reinforce.py:WeightedReinforce algorithm.positive_weight=0.3
"""

from pydantic import Field

from selfplay import Algorithm, Credit, centred, group_relative


class WeightedReinforce(Algorithm):
    positive_weight: float = Field(default=0.5, ge=0)  # a field is a config key

    @property
    def smallest_group(self):
        return 2

    def credit(self, plays, context):
        """A decision's advantage is its seat's return, less the mean of that seat's returns over the group."""
        return Credit(group_relative(plays, centred))

    def loss(self, tokens):
        """Each token costs -weight * advantage * logprob. The second tensor says that none was clipped."""
        advantages = tokens.advantages
        weighted = advantages.where(advantages < 0, self.positive_weight * advantages)
        return -weighted * tokens.logprobs, advantages.new_zeros(len(advantages), dtype=bool)
