"""DAgger: the learner plays, and is taught what a teacher would have replied wherever it decided."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from selfplay.config.sections import Count, NonNegative
from selfplay.core.decision import Decision
from selfplay.core.episode import Trace
from selfplay.core.game import Game
from selfplay.core.seeds import derive
from selfplay.learn.algorithm import Algorithm, Credit
from selfplay.learn.credit import Context, Play, match_count, no_advantages
from selfplay.support.errors import SelfplayError


class Dagger(Algorithm):
    supervised = True

    teacher: str | None = None
    """Named as in `players`. By default the game's reference bot."""
    labels: Count = 1
    """The teacher's replies to each decision. More of them smooth a teacher that samples."""
    kl: NonNegative = 0.0
    entropy: NonNegative = 0.0

    def frozen_players(self, game: Game, own: Sequence[str]) -> Mapping[str, str]:
        """The teacher is keyed by role, which is what a decision knows of itself."""
        if game.uses_tools and not self.teacher and any(game.policies[role] in own for role in game.untaught):
            raise SelfplayError(f"algorithm.teacher, since the bot '{game.reference_bot}' has no example with calls")
        return {role: self.teacher or game.reference_bot for role, policy in game.policies.items() if policy in own}

    def credit(self, plays: Sequence[Play], context: Context) -> Credit:
        assert context.student is not None
        asked: dict[str, list[tuple[Decision, int]]] = defaultdict(list)
        for play in plays:
            episode = context.episodes[play.match]
            asked[play.role] += [
                (episode.turns[place].decision, derive(context.seed, "teacher", episode.seed, place, label))
                for place in play.turns
                for label in range(self.labels)
            ]
        targets: dict[Trace, float] = defaultdict(float)
        share, unreadable = 1 / self.labels / match_count(plays, context.ranks), 0
        for role, pairs in asked.items():
            replies = context.frozen[role].answer([decision for decision, _ in pairs], [seed for _, seed in pairs])
            for (decision, _), reply in zip(pairs, replies, strict=True):
                if reply.failure or (move := decision.form.read(reply.text)) is None:
                    unreadable += 1
                else:
                    targets[context.student.trace_of(decision, move)] += share
        return Credit(no_advantages(plays), targets=dict(targets), counts={"unreadable_labels": unreadable})
