"""Writes a run's verdict: a few lines on which policy improved, against whom and by how much."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from selfplay.evaluation.differences import Difference, difference
from selfplay.results.advice import advice
from selfplay.results.caveats import caveats
from selfplay.results.comparison.selection import Stage
from selfplay.results.exploits.record import strongest_records, untried_attackers
from selfplay.results.tables import (
    figure,
    format_change,
    headline_rows,
    is_percentage,
    models_in_words,
    sample_size,
    stage_name,
)
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.migrations import headline_play
from selfplay.runs.records import lower_is_better
from selfplay.support.errors import SelfplayError

_OPPONENTS = {"rivals": "each other", "initial": "the other roles as they were before round 1", "base": "base"}
_SETTLED_SHARE = 0.1
"""A run has settled once it stays within this share of its gain from where it ends."""


class Verdict(NamedTuple):
    """`str` gives all of it as text."""

    about: str
    """Names the game, the model, the algorithm and the status."""
    tests: dict[str, list[str]]
    """A sentence for each policy, under a heading such as "Against the naive bots, on 300 matches"."""
    brief: str
    """The headline metrics alone, in one line."""
    caveats: tuple[str, ...] = ()
    """Sentences that count whatever failed, was skipped, was cut or was set aside, and then the findings."""

    def __str__(self) -> str:
        lines = []
        for heading, sentences in self.tests.items():
            lines += [f"{heading}:", *(f"  {sentence}" for sentence in sentences)]
        return "\n".join([self.about, *(lines or ["Nothing has been evaluated yet."]), *self.caveats])


def verdict_of(run: RunFolder, status: str | None = None, metrics: Sequence[Row] | None = None) -> Verdict:
    """Build the verdict. A run in progress passes the `status` that it is about to record."""
    stage, curves = Stage(run), defaultdict(list)
    metrics = run.metrics if metrics is None else metrics
    stage.rows = [row for row in metrics if row["kind"] == "eval"]
    for row in headline_rows(stage.rows, stage.info):
        curves[row["policy"]].append(row)
    tests: dict[str, list[str]] = defaultdict(list)
    for policy, curve in curves.items():
        sentences = tests[_test_heading(stage, curve[-1])]
        sentences.append(_sentence(stage, policy, curve) + _best_clause(stage, policy, curve))
        for metric in stage.info.get("verdict_metrics", {}).get(policy, ()):
            if other := [row for row in stage.rows if (row["policy"], row["metric"]) == (policy, metric)]:
                sentences.append(_sentence(stage, policy, other) + _best_clause(stage, policy, other))
    brief = "; ".join(
        f"{policy} {curve[-1]['metric']} {' to '.join(_value(row) for row in _endpoints(curve))}"
        for policy, curve in curves.items()
    )
    for record in strongest_records(run):
        tests[record.heading].append(record.sentence)
    untried = untried_attackers(stage, [curve[-1] for curve in curves.values()])
    counted = (*untried, *caveats(metrics, stage.info.get("rows_set_aside", 0)), *advice(stage, metrics))
    return Verdict(_about(stage, status or run.status()), dict(tests), brief, counted)


def _about(stage: Stage, status: str) -> str:
    info, config = stage.info, stage.config
    failure = f" The error: {info['error']:.300}" if status == "failed" and "error" in info else ""
    if info["command"] != "train":
        return f"Evaluation in {info['setting']}: {status}.{failure}"
    done, rounds = max([info.get("rounds_done", 0), *(row["round"] for row in stage.rows)]), config["rounds"]
    if status == "finished" and done >= rounds:
        progress = f"finished {rounds} {'round' if rounds == 1 else 'rounds'}"
    else:
        progress = f"{'stopped early' if status == 'finished' else status} after {done} of {rounds} rounds"
    return f"{_models(stage)} with {_algorithms(config)} in {info['setting']}: {progress}.{failure}"


def _models(stage: Stage) -> str:
    config, common = stage.config, stage.config["model.name"]
    keys = {policy: f"policies.{policy}.model" for policy in stage.run.learners()}
    names = {policy: config.get(f"{key}.name") or config.get(key) or common for policy, key in keys.items()}
    return models_in_words(names) or common


def _algorithms(config: Row) -> str:
    """Name the run's algorithm, and any other that a policy has of its own."""
    common = config["algorithm.name"]
    others = []
    for key, name in config.items():
        policy = re.fullmatch(r"policies\.(.+)\.algorithm\.name", key)
        if policy and name != common:
            others.append(f"{policy[1]}: {name}")
    return f"{common} ({', '.join(others)})" if others else common


def _test_heading(stage: Stage, row: Row) -> str:
    if not row["games"]:
        return "Against a best response, computed exactly"
    opponent = row["opponent"]
    against = _OPPONENTS.get(opponent, opponent)
    if opponent.isidentifier() and opponent not in _OPPONENTS and opponent != row.get("player"):
        against = f"the {opponent} bots"
    heading = f"Against {against}, {sample_size([row])}" if stage.had_opponents(row) else f"On {sample_size([row])}"
    decoding = headline_play(stage.info, stage.rows)
    return f"{heading}, {decoding}" if decoding else heading


def _endpoints(curve: Sequence[Row]) -> list[Row]:
    """Return the rows to compare: the last, and before it the warm start's or else the start's."""
    before = [row for row in curve[:-1] if row["stage"] != "round"]
    return [*before[-1:], curve[-1]]


def _sentence(stage: Stage, policy: str, curve: Sequence[Row]) -> str:
    *before, last = _endpoints(curve)
    is_lower_better, name = lower_is_better(stage.info, last), policy.capitalize()
    metric = f"{last['metric']} (lower is better)" if is_lower_better else last["metric"]
    if not before:
        if "player" in last:
            name += f" ({last['player']})"
        elif last["stage"] == "start":
            name += ", untrained"
        return f"{name}: {metric} {figure(last)}."
    (first,) = before
    change = difference([stage.result(first)], [stage.result(last)])
    since = "since the warm start" if first["stage"] == "warm_start" else "since the start"
    since = "from the warm start alone" if last["stage"] == "warm_start" else since
    if change.is_significant:
        improved = (change.mean < 0) == is_lower_better
        if last["opponent"] == "rivals" and last["games"] and stage.had_opponents(last):
            claim = f"{'pulled ahead of' if improved else 'fell behind'} its rival"
        else:
            claim = "gained" if improved else "got worse"
        details = _change(last, change) + _settled_clause(curve[curve.index(first) :])
        claim += f" {since}: {metric} {_value(first)} to {_value(last)} ({details})"
    elif first["mean"] == last["mean"]:
        claim = f"had no change {since}: {metric} {_value(last)}"
    else:
        claim = f"had no change shown {since}: {metric} {_value(first)} to {_value(last)} ({_change(last, change)})"
    untrained = f" Untrained it had {_value(curve[0])}." if curve[0] is not first else ""
    return f"{name} {claim}.{untrained}"


def _best_clause(stage: Stage, policy: str, curve: Sequence[Row]) -> str:
    """Report the best checkpoint's metric, if that checkpoint is not the last."""
    with suppress(SelfplayError):  # a metric may be missing at that stage
        best = stage.row(policy, curve[-1]["metric"])
        if best["mean"] != curve[-1]["mean"] or best["stage"] == "start" != curve[-1]["stage"]:
            handed_over = f"the run hands over {_stage_phrase(best)}, the best on validation: {_value(best)}"
            return f" That is {_stage_phrase(curve[-1])}; {handed_over}."
    return ""


def _stage_phrase(row: Row) -> str:
    return {"start": "its starting point", "warm_start": "the warm start"}.get(row["stage"], stage_name(row))


def _value(row: Row) -> str:
    return f"{row['mean']:.1%}" if is_percentage(row["metric"]) else f"{row['mean']:.3f}"


def _change(row: Row, change: Difference) -> str:
    (gain, low, high), unit = format_change(row["metric"], (change.mean, change.low, change.high), places=3)
    return f"{gain}{unit}" if change.low == change.high else f"{gain}{unit}, 95% interval {low} to {high}"


def _settled_clause(curve: Sequence[Row]) -> str:
    """Name the round after which nothing much changed, if that is not the last."""
    first, *rounds = curve
    distances = [abs(row["mean"] - curve[-1]["mean"]) for row in rounds]
    tolerance = _SETTLED_SHARE * abs(curve[-1]["mean"] - first["mean"])
    settled = next(index for index in range(len(rounds)) if max(distances[index:]) <= tolerance)
    if settled == len(rounds) - 1:
        return ""
    number = rounds[settled]["round"]
    return f"; {'nearly all' if any(distances[settled:]) else 'all'} {'in' if number == 1 else 'by'} round {number}"
