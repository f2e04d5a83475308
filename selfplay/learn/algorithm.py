"""An algorithm is its settings, its credit and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from selfplay.config.sections import AlgorithmConfig
from selfplay.core.episode import Trace
from selfplay.core.game import Game
from selfplay.core.plugins import Plugin, blaming, load_class, name_and_options
from selfplay.learn.annealing import shares_after
from selfplay.learn.credit import Advantages, Context, Play
from selfplay.learn.losses import clipped_objective

if TYPE_CHECKING:
    from torch import Tensor


class Credit(NamedTuple):
    advantages: Advantages
    value_targets: Advantages | None = None
    """These are what the value head should have expected, for an algorithm that has one."""
    value_weight: float = 0.0
    targets: Mapping[Trace, float] = {}
    """The loss adds each of these replies' negative log-probability, times its weight. They may be unplayed."""
    references: Mapping[Trace, Sequence[float]] | None = None
    """The KL term pulls towards these log-probabilities of every trace's draws, in place of the reference policy's."""
    counts: Mapping[str, float] = {}
    """These are summed over the ranks, and logged with the step."""
    state: Mapping[str, Any] = {}
    """Entries that the update writes to the algorithm's `state`, which `credit` itself should only read."""


class Tokens(NamedTuple):
    """A loss sees some of a minibatch's drawn tokens at a time. Every tensor has the shape [tokens]."""

    logprobs: "Tensor"
    """The gradient flows through these, which are renormalised over the tokens that the form allowed."""
    old_logprobs: "Tensor"
    ratios: "Tensor"
    """Each is exp(logprobs - old_logprobs), which is 1 in a step's first update."""
    advantages: "Tensor"
    """A token has the advantage of its decision."""
    sequence_ratios: "Tensor | None" = None
    """For a `sequence_level` algorithm: the geometric mean of its reply's ratios, with the token's own gradient."""


class Algorithm(AlgorithmConfig, Plugin, ABC):
    """A subclass says how decisions are credited, and may replace the loss. Its fields are its config keys."""

    has_value_head: ClassVar[bool] = False
    sequence_level: ClassVar[bool] = False
    """If this is set, the loss gets `Tokens.sequence_ratios`, at the cost of a forward pass."""
    frozen_score_tokens: ClassVar[bool] = False
    """If this is set, the learner and its `frozen_players` must be local language models with one tokenizer."""
    supervised: ClassVar[bool] = False
    """It learns from `Credit.targets` or `Credit.references`, so equal rewards in a group are no lack of signal."""
    replays_matches: ClassVar[bool] = False

    @abstractmethod
    def credit(self, plays: Sequence[Play], context: Context) -> Credit:
        """Give an advantage to each trace of each of this rank's plays. A group is never split between ranks."""

    @property
    def smallest_group(self) -> int:
        """In smaller groups, no decision would ever get an advantage."""
        return 1

    @property
    def trains_every_decision(self) -> bool:
        """Unless this is true, decisions whose advantage is 0 are left out of the update to save time."""
        return bool(self.kl or self.entropy)

    def moves_reference(self, steps: int) -> bool:
        """Say whether the policy, having learnt for so many steps, now becomes the reference of its own KL term."""
        return False

    def frozen_players(self, game: Game, own: Sequence[str]) -> Mapping[str, str]:
        """Name, as `players` would, whom `credit` consults in each of the game's policies. It learns those in `own`."""
        return {}

    def loss(self, tokens: Tokens) -> tuple["Tensor", "Tensor"]:
        """Return each token's loss, and whether it was clipped. The KL and entropy terms are added to it."""
        return self.token_loss(tokens.ratios, tokens.advantages)

    def token_loss(self, ratios: "Tensor", advantages: "Tensor") -> tuple["Tensor", "Tensor"]:
        """This is the default `loss`, PPO's clipped objective."""
        return clipped_objective(ratios, advantages, self.clip, self.clip_high or self.clip)

    def after(self, steps: int) -> Self:
        """Return the settings that hold once a policy has learnt for so many steps."""
        shares = shares_after(self.anneal, steps)
        return self.model_copy(update={key: getattr(self, key) * share for key, share in shares.items()})


def algorithm_type(name: str) -> type[Algorithm]:
    from selfplay.learn.algorithms import BUILT_IN  # which imports this module

    return load_class(BUILT_IN, name, "algorithm", Algorithm)  # type: ignore[type-abstract]


def make_algorithm(values: Mapping[str, Any], section: str = "algorithm") -> Algorithm:
    name, options = name_and_options(values, section)
    kind = algorithm_type(name)
    with blaming(name):
        return kind.read({"name": name, **options}, section)
