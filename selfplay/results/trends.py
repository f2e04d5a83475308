"""Finds what is going wrong over a policy's steps, from its logged metrics alone.

A single step has too few groups to judge by, so each figure is a mean over the first or the last steps.
"""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from selfplay.core.cut_replies import MOST, remedy
from selfplay.results.tables import has_one_role
from selfplay.runs.folder import Row

MIN_STEPS, MIN_MATCHES = 5, 128
"""A window of steps has at least so many of each, if the run has."""
NO_SIGNAL_SHARE = 0.9
SAME_FORM_SHARE = 0.8
RISE = 0.3
"""A share has grown if it has risen by this much."""
COLLAPSED_ENTROPY, LEAST_FIRST_ENTROPY = 0.1, 0.05
NEAR = 0.1
"""A reward is at an end of its range if it is within this share of the range from it."""


class Finding(NamedTuple):
    name: str
    text: str


def mean_of(rows: Iterable[Row], key: str) -> float:
    """A step that lacks the metric counts as 0."""
    return fmean([row.get(key, 0.0) for row in rows])


def _reward_range(rows: Iterable[Row]) -> tuple[float, float]:
    """Earlier releases logged only the mean."""
    rewards = [row[key] for row in rows for key in ("reward", "reward_min", "reward_max") if key in row]
    return min(rewards), max(rewards)


def _window(rows: Iterable[Row]) -> list[Row]:
    window, matches = [], 0
    for row in rows:
        window.append(row)
        matches += row.get("matches", 0)
        if len(window) >= MIN_STEPS and matches >= MIN_MATCHES:
            break
    return window


class History:
    """One policy's steps so far. `info` is the run's `run.json`."""

    def __init__(self, info: Row, steps: Iterable[Row] = (), reference_return: float | None = None) -> None:
        self.info, self.reference_return = info, reference_return
        self.steps: list[Row] = []
        self.lowest, self.highest = float("inf"), -float("inf")
        for row in steps:
            self.add(row)

    def add(self, row: Row) -> None:
        if "reward" in row:
            self.steps.append(row)
            low, high = _reward_range([row])
            self.lowest, self.highest = min(self.lowest, low), max(self.highest, high)

    @property
    def early(self) -> list[Row]:
        return _window(self.steps)

    @property
    def late(self) -> list[Row]:
        return _window(reversed(self.steps))

    @property
    def has_full_window(self) -> bool:
        return len(self.late) >= MIN_STEPS and sum(row.get("matches", 0) for row in self.late) >= MIN_MATCHES

    @property
    def lately(self) -> str:
        return f"in its last {len(self.late)} steps"

    @property
    def top(self) -> float:
        """The most that it can earn. A user's reward declares no top, so the best seen stands in."""
        declared = self.info.get("return_range")
        return declared[1] if declared else max(self.highest, self.reference_return or self.highest)

    @property
    def remedy_for_cuts(self) -> str:
        figures = {"reward_min": self.lowest, "reward_max": self.top}
        for key in ("masked_share", "cut_reward", "finished_reward"):
            if rows := [row for row in self.late if key in row]:
                figures[key] = mean_of(rows, key)
        return remedy(figures)

    @property
    def is_at_the_top(self) -> bool:
        reward, declared = mean_of(self.late, "reward"), self.info.get("return_range")
        is_near = self.top - reward <= NEAR * (self.top - min(self.lowest, 0.0))
        return is_near and (bool(declared) or reward > 0 or self.has_risen)

    @property
    def has_risen(self) -> bool:
        """Whether its reward has covered a good part of its range since the first step."""
        return mean_of(self.late, "reward") - self.steps[0]["reward"] > RISE * (self.highest - self.lowest) > 0


def findings(history: History) -> Iterator[Finding]:
    """Yield what its last steps show. Equal rewards and low entropy are no fault once it has solved the task."""
    if not history.has_full_window:
        return
    collapse = collapsed_replies(history)
    yield from filter(None, (collapse, growing_replies(history)))
    if not (collapse or (history.is_at_the_top and history.has_risen)):
        yield from filter(None, [equal_rewards(history)])
    if not (collapse or history.is_at_the_top):
        yield from filter(None, [collapsed_entropy(history)])


def collapsed_replies(history: History) -> Finding | None:
    share = mean_of(history.late, "same_form_share")
    if share < SAME_FORM_SHARE or mean_of(history.late, "reference_share") >= 1 - NEAR:
        return None
    first = min((row["same_form_share"] for row in history.steps[:3] if "same_form_share" in row), default=0.0)
    if share - first < RISE:
        return None
    paid = history.has_risen or history.is_at_the_top
    return Finding(
        "collapse",
        f"its replies have collapsed to one form: {history.lately}, {share:.0%} said the same whatever the row, "
        f"apart from words copied from the prompt (at first {first:.0%}). "
        + ("The reward pays for that form, so it may be hacked. " if paid else "")
        + "Read them with `selfplay show RUN --best 5`. If they are not what you want, "
        + ("mend the reward." if paid else "raise algorithm.kl or lower algorithm.learning_rate."),
    )


def growing_replies(history: History) -> Finding | None:
    before, now = mean_of(history.early, "cut_share"), mean_of(history.late, "cut_share")
    if now - before < RISE:
        return None
    lengths = [mean_of(rows, "reply_tokens") for rows in (history.early, history.late)]
    length = ", and their mean length from {:.0f} to {:.0f} tokens".format(*lengths) if all(lengths) else ""
    return Finding(
        "growth",
        f"its replies are growing to the token limit: the share that is cut has risen from {before:.0%} to {now:.0%}"
        f"{length}. {history.remedy_for_cuts}",
    )


def equal_rewards(history: History) -> Finding | None:
    share, reward = mean_of(history.late, "no_signal_share"), mean_of(history.late, "reward")
    if share < NO_SIGNAL_SHARE or mean_of(history.late, "masked_share") > MOST:  # masked groups have no signal either
        return None
    is_alone = has_one_role(history.info)
    lowest, highest = _reward_range(history.late)
    if history.is_at_the_top:
        cause = f"nearly all succeed (mean reward {reward:.3g}). Check that the reward tells good replies from bad, "
        cause += f"then try {'harder tasks' if is_alone else 'stronger opponents'}"
    elif reward <= 0 <= highest or reward - lowest <= NEAR * (highest - lowest):
        cause = f"nearly all fail (mean reward {reward:.3g}). Check that the reward pays a good reply, then try "
        cause += "more room for its cut replies, " if mean_of(history.late, "cut_share") > MOST else ""
        cause += f"a warm start, {'easier tasks' if is_alone else 'weaker opponents'} or a reward with partial credit"
    else:
        cause = f"each case always goes the same way (mean reward {reward:.3g}). "
        cause += "Raise sampling.temperature or schedule.group_size"
    return Finding(
        "signal", f"{history.lately}, {share:.0%} of groups paid every match the same and taught nothing: {cause}."
    )


def collapsed_entropy(history: History) -> Finding | None:
    first, now = history.steps[0].get("entropy", 0.0), mean_of(history.late, "entropy")
    if first < LEAST_FIRST_ENTROPY or now >= COLLAPSED_ENTROPY * first:
        return None
    return Finding(
        "entropy",
        f"its entropy has fallen from {first:.3f} to {now:.3f}, so it hardly explores any more. Unless it has found "
        "what you wanted, raise algorithm.entropy or algorithm.kl, or lower algorithm.learning_rate.",
    )


def reference_returns(metrics: Sequence[Row]) -> dict[str, float]:
    """Return what the reference bot earns in each policy's place, which on rows is what the right answers earn."""
    return {row["policy"]: row["mean"] for row in metrics if row.get("metric") == "bot_return"}


def histories(metrics: Sequence[Row], info: Row) -> dict[str, History]:
    """Return the history of each policy that was trained."""
    references = reference_returns(metrics)
    found: dict[str, History] = {}
    for row in metrics:
        if (row["kind"], row["stage"]) == ("train", "round"):
            if row["policy"] not in found:
                found[row["policy"]] = History(info, reference_return=references.get(row["policy"]))
            found[row["policy"]].add(row)
    return {policy: history for policy, history in found.items() if history.steps}
