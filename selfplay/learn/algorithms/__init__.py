"""One module for each algorithm. They are validated before torch is loaded, so they do not import it."""

from selfplay.learn.algorithm import Algorithm
from selfplay.learn.algorithms.cispo import Cispo
from selfplay.learn.algorithms.dagger import Dagger
from selfplay.learn.algorithms.distill import Distill
from selfplay.learn.algorithms.grpo import Grpo
from selfplay.learn.algorithms.gspo import Gspo
from selfplay.learn.algorithms.lookahead import Lookahead
from selfplay.learn.algorithms.mmd import Mmd
from selfplay.learn.algorithms.ppo import Ppo
from selfplay.learn.algorithms.reinforce import Reinforce
from selfplay.learn.algorithms.rloo import Rloo
from selfplay.learn.algorithms.sapo import Sapo

__all__ = ["Cispo", "Dagger", "Distill", "Grpo", "Gspo", "Lookahead", "Mmd", "Ppo", "Reinforce", "Rloo", "Sapo"]

BUILT_IN: dict[str, type[Algorithm]] = {name.lower(): globals()[name] for name in __all__}
