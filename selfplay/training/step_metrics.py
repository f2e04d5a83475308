"""A step's reward and throughput metrics. They are summed over all ranks, so every rank must compute them."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from selfplay.cluster.ranks import Ranks
from selfplay.core.completions import length_of
from selfplay.core.episode import NOBODY, Episode
from selfplay.core.state import CONTEXT_LIMIT, SKIPPED


def outcome_metrics(
    episodes: Sequence[Episode], policy: str, learners: Collection[str], ranks: Ranks
) -> dict[str, float]:
    """Summarise the matches of `policy`. A match among `learners` alone counts as self-play."""
    episodes = [episode for episode in episodes if policy in episode.players]
    counted = [episode for episode in episodes if episode.counts]
    seats = [(episode, seat) for episode in counted for seat in episode.seats_of(policy)]
    replies = [reply for e in counted for decision, reply in e.turns if e.players[decision.seat] == policy]
    lengths = [length for length in map(length_of, replies) if length is not None]
    sums = {
        "matches": len(counted),
        "discarded": sum(episode.ending.kind == "discarded" and episode.ending != SKIPPED for episode in episodes),
        "skipped": sum(episode.ending == SKIPPED for episode in episodes),
        "failed": sum(bool(episode.failure) for episode in counted),
        "truncated": sum(episode.ending == CONTEXT_LIMIT for episode in episodes),
        "seats": len(seats),
        "replies": len(replies),
        "selfplay": sum({*learners, NOBODY} >= set(episode.players) for episode in counted),
        "reward": sum(episode.returns[seat] for episode, seat in seats),
        "unreadable": sum(episode.unreadable[seat] for episode, seat in seats),
        "cut": sum(reply.cut for reply in replies),
        "completions": len(lengths),
        "tokens": sum(lengths),
        **dict.fromkeys(("cut_seats", "cut_reward", "finished_seats", "finished_reward"), 0),
    }
    for episode, seat in seats:
        if not episode.unreadable[seat]:  # whose penalty would count against the replies that end early
            is_cut = any(reply.cut for decision, reply in episode.turns if decision.seat == seat)
            sums["cut_seats" if is_cut else "finished_seats"] += 1
            sums["cut_reward" if is_cut else "finished_reward"] += episode.returns[seat]
    game_metrics: Counter[tuple[str, str]] = Counter()
    for episode, seat in seats:
        for metric, value in episode.metrics[seat].items():
            game_metrics.update({("sum", metric): value, ("count", metric): 1})
    total, game_metrics = ranks.all_reduce(sums), ranks.all_reduce(game_metrics)
    returns = sorted(episode.returns[seat] for episode, seat in seats)
    extremes = [value for ends in ranks.gather(returns[:1] + returns[-1:]) for value in ends]
    outcomes: dict[str, float] = {"matches": total["matches"], "discarded": total["discarded"]}
    outcomes |= {name: total[name] for name in ("truncated", "skipped", "failed") if total[name]}
    if not total["replies"]:
        return outcomes
    for kind in ("cut", "finished") if total["cut"] else ():
        if count := total[f"{kind}_seats"]:
            outcomes[f"{kind}_reward"] = total[f"{kind}_reward"] / count
    return outcomes | {
        **({"reply_tokens": total["tokens"] / total["completions"]} if total["completions"] else {}),
        "decisions": total["replies"],
        "selfplay_share": total["selfplay"] / total["matches"],
        "reward": total["reward"] / total["seats"],
        "reward_min": min(extremes),
        "reward_max": max(extremes),
        "unreadable_share": total["unreadable"] / total["replies"],
        "cut_share": total["cut"] / total["replies"],
        **{
            f"game/{name}": game_metrics["sum", name] / n for (kind, name), n in game_metrics.items() if kind == "count"
        },
    }


class CostMeter:
    """Counts the seconds and computed tokens of one step, from its creation on."""

    def __init__(self, tokens_computed: Callable[[], int]) -> None:
        self._tokens_computed = tokens_computed
        self._started, self._tokens_before = time.perf_counter(), tokens_computed()
        self._sampling = 0.0, 0

    def _elapsed(self) -> tuple[float, int]:
        return time.perf_counter() - self._started, self._tokens_computed() - self._tokens_before

    def end_sampling(self) -> None:
        self._sampling = self._elapsed()

    def metrics(self, episodes: Sequence[Episode], ranks: Ranks) -> dict[str, float]:
        traces = [reply.trace for e in episodes for _, reply in e.turns if reply.trace and reply.trace.version]
        played = sum(len(trace.prompt) + len(trace.reply) for trace in traces)
        sampling_seconds, sampling_tokens = self._sampling
        counts = {
            "matches_played": len(episodes),
            "tokens_played": played,
            "tokens_saved": played - sampling_tokens,
            "tokens_computed": self._elapsed()[1],
        }
        totals, seconds = ranks.all_reduce(counts), self._elapsed()[0]
        rate = totals["tokens_computed"] / seconds
        return {**totals, "tokens_per_second": rate, "sampling_seconds": sampling_seconds, "seconds": seconds}
