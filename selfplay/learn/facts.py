"""Supervised targets for the auxiliary loss: hidden facts that a seat should infer, such as who is Evil."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from random import Random

from selfplay.arena.arena import replayed
from selfplay.core.decision import Decision
from selfplay.core.episode import Trace
from selfplay.core.forms import Choice
from selfplay.core.seeds import derive
from selfplay.core.state import Fact
from selfplay.learn.credit import Context, Play, match_count


def with_facts(
    targets: Mapping[Trace, float], plays: Sequence[Play], context: Context, weight: float, decisions: int
) -> dict[Trace, float]:
    """Return `targets` plus one for each fact, asked at `decisions` random decisions of each play."""
    assert context.student is not None
    merged, share = defaultdict(float, targets), weight / match_count(plays, context.ranks)
    for play in plays:
        if not play.turns:
            continue
        episode = context.episodes[play.match]
        rng = Random(derive(context.seed, "facts", episode.seed, play.seat))
        chosen = rng.sample(play.turns, min(decisions, len(play.turns)))
        for state, turns in replayed(episode):
            for turn in filter(chosen.__contains__, turns):
                for fact in state.facts(play.seat):
                    question = _with_question(episode.turns[turn].decision, fact)
                    merged[context.student.trace_of(question, fact.answer)] += share / len(chosen)
    return dict(merged)


def _with_question(decision: Decision, fact: Fact) -> Decision:
    """Append the question to the decision's prompt, so that the two share nearly all their tokens."""
    *earlier, last = decision.messages
    messages = [*earlier, last | {"content": f"{last['content']}\n{fact.question}"}]
    return Decision(decision.seat, decision.role, Choice(fact.options), messages, list)
