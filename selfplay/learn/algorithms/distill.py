"""On-policy distillation: the reverse KL to a teacher model, on every token that the learner drew."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from selfplay.config.sections import NonNegative, Positive
from selfplay.core.episode import Trace
from selfplay.core.game import Game
from selfplay.learn.algorithm import Algorithm, Credit
from selfplay.learn.credit import Context, Play, no_advantages


class Distill(Algorithm):
    supervised = True
    frozen_score_tokens = True

    teacher: str
    """`hf:ID`, an adapter or a run, with the same tokenizer."""
    kl: Positive = 1.0
    """The weight of the KL to the teacher."""
    entropy: NonNegative = 0.0

    def frozen_players(self, game: Game, own: Sequence[str]) -> Mapping[str, str]:
        return {role: self.teacher for role, policy in game.policies.items() if policy in own}

    def credit(self, plays: Sequence[Play], context: Context) -> Credit:
        from selfplay.lm.player import ModelPlayer

        by_role: dict[str, list[Trace]] = defaultdict(list)
        for play in plays:
            by_role[play.role] += play.traces
        references: dict[Trace, list[float]] = {}
        for role, teacher in context.frozen.items():
            assert isinstance(teacher, ModelPlayer)
            references |= zip(by_role[role], teacher.sampler.score(teacher.adapter, by_role[role]), strict=True)
        return Credit(no_advantages(plays), references=references)
