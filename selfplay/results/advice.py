"""Sets a run's training beside its held-out results: whether they part ways, and why a policy has not gained."""

from collections.abc import Iterator, Sequence
from math import sqrt
from statistics import variance

from selfplay.config.sections import SHARED
from selfplay.evaluation.differences import Difference, difference
from selfplay.results.comparison.selection import Stage
from selfplay.results.tables import has_one_role, headline_rows
from selfplay.results.trends import (
    MIN_STEPS,
    Finding,
    History,
    collapsed_entropy,
    collapsed_replies,
    equal_rewards,
    growing_replies,
    histories,
    mean_of,
)
from selfplay.runs.folder import Row
from selfplay.runs.migrations import headline_play
from selfplay.runs.records import lower_is_better

MOST = 0.5
FAILING_SHARE = 0.25
SMALL_KL, LARGE_KL = 0.01, 1.0
FEW_CASES = 50
STANDARD_ERRORS = 3
_MOVING_REFERENCE = ("mmd", "distill")
"""Their KL is not the distance from where the policy began."""


def advice(stage: Stage, metrics: Sequence[Row]) -> Iterator[str]:
    """Yield the verdict's findings. They quote no reply, since the verdict also goes to W&B and into model cards."""
    for policy, history in histories(metrics, stage.info).items():
        if len(history.steps) < MIN_STEPS:
            continue
        found = [collapsed_replies(history), growing_replies(history)] if history.has_full_window else []
        found.append(parted_ways(stage, policy, history))
        yield from (f"Warning for {policy}: {finding.text}" for finding in found if finding)
        if not any(found) and _has_not_gained(stage, policy):
            yield f"Why {policy} may show no gain: {_likely_cause(stage, policy, history)}"


def parted_ways(stage: Stage, policy: str, history: History) -> Finding | None:
    """Find a rise of training reward that held-out reward rules out. Against others, the two need not agree."""
    ends = _ends(stage, policy, "sampled_return") or _ends(stage, policy, "return")
    if not ends or stage.had_opponents(ends[1]):
        return None
    trained = History(history.info, (row for row in history.steps if row["round"] <= ends[1]["round"]))
    if not (rise := _training_rise(trained)):
        return None
    change = _change(stage, ends)
    is_greedy = ends[1]["metric"] == "return" and headline_play(stage.info, stage.rows) == "greedy"
    # Sampled play may only be catching up on greedy play, and prioritised rows are no fair sample.
    is_comparable = not is_greedy and stage.config.get("rows.order") != "prioritised"
    if change.high >= ((rise[1] - rise[0]) / 2 if is_comparable else 0):
        return None
    return Finding(
        "parted",
        f"training and held-out reward have parted ways: the first rose from {rise[0]:.3g} to {rise[1]:.3g}, while the "
        f"second went from {ends[0]['mean']:.3g} to {ends[1]['mean']:.3g}. It may be learning its training cases by "
        "heart, or the held-out ones may be of another kind. Try more training data or fewer steps.",
    )


def _training_rise(history: History) -> tuple[float, float] | None:
    """Return the first and the last steps' reward, if the rise is beyond the noise of steps at one level."""
    early, late = history.early, history.late
    if not history.has_full_window or len(early) + len(late) > len(history.steps):
        return None
    if early[0].get("level") != late[0].get("level"):
        return None
    error = sqrt(sum(variance(row["reward"] for row in rows) / len(rows) for rows in (early, late)))
    before, now = mean_of(early, "reward"), mean_of(late, "reward")
    return (before, now) if now - before > STANDARD_ERRORS * error + 1e-9 else None


def _ends(stage: Stage, policy: str, metric: str) -> tuple[Row, Row] | None:
    """Return a metric's rows from just before the first round and from the last."""
    curve = [row for row in stage.rows if (row["policy"], row["metric"]) == (policy, metric)]
    before = [row for row in curve if row["stage"] != "round"]
    return (before[-1], curve[-1]) if before and curve[-1]["stage"] == "round" else None


def _change(stage: Stage, ends: tuple[Row, Row]) -> Difference:
    return difference([stage.result(ends[0])], [stage.result(ends[1])])


def _gained(stage: Stage, ends: tuple[Row, Row] | None) -> bool:
    if ends is None:
        return False
    change = _change(stage, ends)
    return change.is_significant and (change.mean < 0) == lower_is_better(stage.info, ends[1])


def _headline_ends(stage: Stage, policy: str) -> list[tuple[Row, Row]]:
    """A shared adapter is measured under the names of all the policies that it plays."""
    measures = {row["policy"]: row["metric"] for row in headline_rows(stage.rows, stage.info)}
    ends = (_ends(stage, name, metric) for name, metric in measures.items() if policy in (name, SHARED))
    return list(filter(None, ends))


def _has_not_gained(stage: Stage, policy: str) -> bool:
    """Against a rival that learns too, a policy may well have gained without showing it."""
    headlines = _headline_ends(stage, policy)
    if any(last["opponent"] == "rivals" and stage.had_opponents(last) for _, last in headlines):
        return False
    others = [_ends(stage, policy, metric) for metric in stage.info.get("verdict_metrics", {}).get(policy, ())]
    return bool(headlines) and not any(_gained(stage, ends) for ends in (*headlines, *others))


def _likely_cause(stage: Stage, policy: str, history: History) -> str:
    """Give every fault of the set-up, or else the first that fits of a gain that is not seen, and the rate."""
    if _looks_better(stage, policy) and history.has_risen and (too_few := _too_few_cases(stage, policy)):
        return too_few
    faults = filter(
        None, (_broken_matches(history), _text(equal_rewards(history)), _warming_up(stage, policy, history))
    )
    return (
        " Also, ".join(faults)
        or _unseen_gain(stage, policy, history)
        or _wrong_pace(stage, policy, history)
        or _text(collapsed_entropy(history))
        or _too_few_cases(stage, policy)
        or _no_fault(stage, policy, history)
    )


def _text(finding: Finding | None) -> str:
    return finding.text if finding else ""


def _broken_matches(history: History) -> str:
    steps, late = history.steps, history.late
    if (failed := mean_of(steps, "failed") / max(mean_of(steps, "matches"), 1)) >= FAILING_SHARE:
        return f"the reward failed on {failed:.0%} of its training matches. Mend it: the first errors were printed."
    is_masked = mean_of(late, "masked_share") > MOST
    if (cut := mean_of(late, "cut_share")) > MOST and (is_masked or not history.is_at_the_top):
        return f"{history.lately}, {cut:.0%} of its replies were cut at the token limit. {history.remedy_for_cuts}"
    if (unreadable := mean_of(late, "unreadable_share")) > MOST:
        return (
            f"{history.lately}, {unreadable:.0%} of its replies were empty or unreadable. "
            "Try a warm start or sampling.constrained=true."
        )
    return ""


def _warming_up(stage: Stage, policy: str, history: History) -> str:
    key = "algorithm.anneal.warmup_steps"
    warmup = stage.config.get(f"policies.{policy}.{key}", stage.config.get(key, 0))
    if warmup < len(history.steps):
        return ""
    return f"all its {len(history.steps)} steps lay within the learning rate's warm-up. Lower {key}={warmup:g}."


def _unseen_gain(stage: Stage, policy: str, history: History) -> str:
    last = _headline_ends(stage, policy)[0][1]
    if (sampled := _ends(stage, policy, "sampled_return")) and _gained(stage, sampled):
        return (
            f"its sampled play did improve (return {sampled[0]['mean']:.3g} to {sampled[1]['mean']:.3g}), "
            "but the verdict is for greedy play, which takes only its likeliest reply."
        )
    if (paid := _ends(stage, policy, "return")) and last["metric"] != "return" and _gained(stage, paid):
        return (
            f"its held-out reward did rise ({paid[0]['mean']:.3g} to {paid[1]['mean']:.3g}), "
            f"so the reward pays for something other than {last['metric']}."
        )
    if _training_rise(history) and (too_few := _too_few_cases(stage, policy)):
        return too_few
    if history.is_at_the_top and not history.has_risen:
        reward = mean_of(history.late, "reward")
        held_out = f" Its held-out reward was {paid[0]['mean']:.3g}." if paid else ""
        return f"its training matches earned about the highest reward ({reward:.3g}) from the start.{held_out}"
    return ""


def _looks_better(stage: Stage, policy: str) -> bool:
    first, last = _headline_ends(stage, policy)[0]
    return first["mean"] != last["mean"] and (last["mean"] < first["mean"]) == lower_is_better(stage.info, last)


def _too_few_cases(stage: Stage, policy: str) -> str:
    last = _headline_ends(stage, policy)[0][1]
    cases = last.get("cases") or last["games"]
    if not 0 < cases < FEW_CASES:
        return ""
    return (
        f"it was measured on only {cases} held-out {'case' if cases == 1 else 'cases'}, which can show only a large "
        "gain. Raise evaluation.games, and hold out more rows if there are no more."
    )


def _no_fault(stage: Stage, policy: str, history: History) -> str:
    last = _headline_ends(stage, policy)[0][1]
    before, now = mean_of(history.early, "reward"), mean_of(history.late, "reward")
    facts = f"no fault shows in its figures, and its training reward went from {before:.3g} to {now:.3g}."
    for row in stage.rows:
        is_bot = (row["policy"], row["metric"]) == (last["policy"], f"bot_{last['metric']}")
        if is_bot and not has_one_role(stage.info) and last["low"] <= row["mean"] <= last["high"]:
            return f"{facts} It is level with the reference bot, so there may be little left to gain."
    return f"{facts} Try more rounds, or more schedule.groups."


def _wrong_pace(stage: Stage, policy: str, history: History) -> str:
    algorithm = stage.config.get(f"policies.{policy}.algorithm.name", stage.config["algorithm.name"])
    if algorithm in _MOVING_REFERENCE or not (measured := [row for row in history.steps if "kl" in row]):
        return ""
    kl, rate = measured[-1]["kl"], max(row.get("learning_rate", 0) for row in history.steps)
    figures = f"KL {kl:.2g} from where it began, after {len(history.steps)} steps at a rate of up to {rate:.2g}"
    if kl < SMALL_KL:
        return f"it has hardly moved ({figures}). Raise algorithm.learning_rate, or train for more rounds."
    if kl > LARGE_KL and mean_of(history.late, "reward") <= mean_of(history.early, "reward"):
        return f"it has moved far and earns no more ({figures}). Lower algorithm.learning_rate, or raise algorithm.kl."
    return ""
