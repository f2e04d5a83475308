"""A schedule of one's own: whichever policy was last paid the least gets extra steps in the next round.

python launch/train.py env=avalon schedule=examples/underdog.py:Underdog schedule.extra_steps=3
"""

from pydantic import Field

from selfplay import Phase, Schedule


class Underdog(Schedule):
    extra_steps: int = Field(default=2, ge=0)  # a field is a config key

    def observe(self, phase, metrics):
        """This is called after each step. What it puts into `state` is kept in checkpoints."""
        for policy, figures in metrics.items():
            if "reward" in figures:
                self.state[policy] = figures["reward"]

    def own_phases(self, policies):
        """This is called as each round begins."""
        underdog = min(self.state, key=self.state.get, default=None)
        return [Phase((policy,), self.steps + self.extra_steps * (policy == underdog)) for policy in policies]
