"""The credit stage: turns a step's episodes into one policy's training samples. Imports no torch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from selfplay.core.episode import Episode
from selfplay.core.seeds import derive
from selfplay.learn.algorithm import Algorithm, Credit
from selfplay.learn.credit import Context, Play, shuffle_rewards
from selfplay.learn.facts import with_facts
from selfplay.learn.overlong import without_cut_replies
from selfplay.support.errors import SelfplayError

TurnAdvantages = dict[int, dict[int, float]]
"""An advantage for each turn, by the episode's index in the step and then by the turn's."""


class Samples(NamedTuple):
    """One policy's plays in this rank's matches, with their credit."""

    episodes: list[Episode]
    """Without discarded or overlong matches. `Play.match` is an index into these."""
    plays: list[Play]
    credit: Credit
    baselines: dict[str, float]
    """The policy's running means after this step, which the update stores."""
    advantages: TurnAdvantages


def assign_credit(
    algorithm: Algorithm,
    episodes: Sequence[Episode],
    find_plays: Callable[[Sequence[Episode]], list[Play]],
    context: Context,
    seed: int,
) -> Samples:
    """Ask `algorithm` for advantages, leaving `episodes` and `context` as they are."""
    indices = [index for index, episode in enumerate(episodes) if episode.counts]
    kept = [episodes[index] for index in indices]
    if algorithm.shuffle_rewards:
        kept = shuffle_rewards(kept, derive(seed, "shuffle"))
    plays, context = find_plays(kept), context._replace(baselines=dict(context.baselines), episodes=kept, seed=seed)
    credit = algorithm.credit(plays, context)
    if not isinstance(credit, Credit) or list(map(len, credit.advantages)) != [len(play.traces) for play in plays]:
        rule = "`credit` must return a Credit with an advantage for each trace of each play"
        raise SelfplayError(f"{algorithm.name}: {rule}")
    if algorithm.auxiliary:
        targets = with_facts(credit.targets, plays, context, algorithm.auxiliary, algorithm.auxiliary_decisions)
        credit = credit._replace(targets=targets)
    if algorithm.mask_truncated:
        plays, credit = without_cut_replies(kept, plays, credit)
    by_turn: TurnAdvantages = defaultdict(dict)
    for play, advantages in zip(plays, credit.advantages, strict=True):
        # A tabular policy has one advantage for all its turns.
        per_turn = advantages * len(play.turns) if len(advantages) == 1 else advantages
        by_turn[indices[play.match]].update(zip(play.turns, per_turn, strict=True))
    return Samples(kept, plays, credit, context.baselines, dict(by_turn))


def with_advantages(episodes: Sequence[Episode], samples: Iterable[Samples]) -> list[Episode]:
    """Return copies of the episodes with each turn's advantage, for logging."""
    merged: TurnAdvantages = defaultdict(dict)
    for part in samples:
        for index, advantages in part.advantages.items():
            merged[index] |= advantages
    return [replace(episode, advantages=merged[index]) for index, episode in enumerate(episodes)]
