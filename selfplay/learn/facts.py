"""The auxiliary loss teaches a seat to infer facts that the game knows, such as who is Evil."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from random import Random

from selfplay.arena.arena import replayed
from selfplay.core.decision import Decision
from selfplay.core.episode import Trace
from selfplay.core.forms import Choice
from selfplay.core.game import Fact
from selfplay.core.seeds import derive
from selfplay.learn.credit import Context, Play, match_count


def with_facts(
    targets: Mapping[Trace, float], plays: Sequence[Play], context: Context, weight: float, decisions: int
) -> dict[Trace, float]:
    """Add a target for each fact at so many decisions of each play, which are drawn at random."""
    assert context.student is not None
    merged, share = defaultdict(float, targets), weight / match_count(plays, context.ranks)
    for play in (play for play in plays if play.turns):
        episode = context.episodes[play.match]
        rng = Random(derive(context.seed, "facts", episode.seed, play.seat))
        drawn = rng.sample(play.turns, min(decisions, len(play.turns)))
        for state, places in replayed(episode):
            for place in filter(drawn.__contains__, places):
                for fact in state.facts(play.seat):
                    asking = _asking(episode.turns[place].decision, fact)
                    merged[context.student.trace_of(asking, fact.answer)] += share / len(drawn)
    return dict(merged)


def _asking(decision: Decision, fact: Fact) -> Decision:
    """The question follows the decision's prompt, so that the two share nearly all their tokens."""
    *earlier, last = decision.messages
    messages = [*earlier, last | {"content": f"{last['content']}\n{fact.question}"}]
    return Decision(decision.seat, decision.role, Choice(fact.options), messages, list)
