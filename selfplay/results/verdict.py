"""A run's verdict says in a few lines which side gained, against whom and by how much."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from selfplay.evaluation.differences import Difference, difference
from selfplay.results.caveats import caveats
from selfplay.results.comparison.paired import result_of
from selfplay.results.comparison.selection import Stage
from selfplay.results.tables import figure, is_percentage, own_rows, sample_size, stage_name
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.migrations import headline_play
from selfplay.runs.records import lower_is_better
from selfplay.support.errors import SelfplayError

_OPPONENTS = {"rivals": "each other", "initial": "the other roles as they were before round 1", "base": "base"}
_NEARLY = 0.1
"""A run has settled once it stays within this share of its gain from where it ends."""


class Verdict(NamedTuple):
    """`str` gives all of it as text."""

    about: str
    """This names the game, the model, the algorithm and the status."""
    tests: dict[str, list[str]]
    """Under each test, such as "Against the naive bots, ...", is a sentence for each policy that took it."""
    brief: str
    """These are the figures alone, in one line."""
    caveats: tuple[str, ...] = ()
    """These sentences count whatever failed, was skipped, was cut or was set aside."""

    def __str__(self) -> str:
        lines = [line for test, own in self.tests.items() for line in (f"{test}:", *(f"  {said}" for said in own))]
        return "\n".join([self.about, *(lines or ["Nothing has been evaluated yet."]), *self.caveats])


def verdict_of(run: RunFolder, status: str | None = None, metrics: Sequence[Row] | None = None) -> Verdict:
    """A run that is writing its own folder passes the `status` that it is about to record."""
    stage, curves = Stage(run), defaultdict(list)
    metrics = run.metrics if metrics is None else metrics
    stage.rows = [row for row in metrics if row["kind"] == "eval"]
    for row in own_rows(stage.rows, stage.info):
        curves[row["policy"]].append(row)
    tests: dict[str, list[str]] = defaultdict(list)
    for policy, curve in curves.items():
        sentences = tests[_test(stage, curve[-1])]
        sentences.append(_sentence(stage, policy, curve) + _best(stage, policy, curve))
        for metric in stage.info.get("verdict_metrics", {}).get(policy, ()):
            if other := [row for row in stage.rows if (row["policy"], row["metric"]) == (policy, metric)]:
                sentences.append(_sentence(stage, policy, other) + _best(stage, policy, other))
    brief = "; ".join(
        f"{policy} {curve[-1]['metric']} {' to '.join(_value(row) for row in _ends(curve))}"
        for policy, curve in curves.items()
    )
    counted = tuple(caveats(metrics, stage.info.get("rows_set_aside", 0)))
    return Verdict(_about(stage, status or run.status()), dict(tests), brief, counted)


def _about(stage: Stage, status: str) -> str:
    info, config = stage.info, stage.config
    failure = f" The error: {info['error']:.300}" if status == "failed" and "error" in info else ""
    if info["command"] != "train":
        return f"Evaluation in {info['setting']}: {status}.{failure}"
    done, rounds = max([info.get("rounds_done", 0), *(row["round"] for row in stage.rows)]), config["rounds"]
    if status == "finished" and done >= rounds:
        progress = f"finished {rounds} round{'s' * (rounds != 1)}"
    else:
        progress = f"{'stopped early' if status == 'finished' else status} after {done} of {rounds} rounds"
    return f"{config['model.name']} with {_algorithms(config)} in {info['setting']}: {progress}.{failure}"


def _algorithms(config: Row) -> str:
    """Name the run's algorithm, and any other that a policy has of its own."""
    common = config["algorithm.name"]
    own = [
        f"{found[1]}: {name}"
        for key, name in config.items()
        if (found := re.fullmatch(r"policies\.(.+)\.algorithm\.name", key)) and name != common
    ]
    return f"{common} ({', '.join(own)})" if own else common


def _test(stage: Stage, row: Row) -> str:
    if not row["games"]:
        return "Against a best response, computed exactly"
    opponent = row["opponent"]
    against = _OPPONENTS.get(opponent, opponent)
    if opponent.isidentifier() and opponent not in _OPPONENTS and opponent != row.get("player"):
        against = f"the {opponent} bots"
    alone = len(stage.info["policies"]) == 1 or not stage.had_opponents(row)
    way = headline_play(stage.info, stage.rows)
    return f"{'On' if alone else f'Against {against},'} {sample_size([row])}" + f", {way}" * bool(way)


def _ends(curve: Sequence[Row]) -> list[Row]:
    """Reinforcement learning is measured from the warm start, where there is one."""
    before = [row for row in curve[:-1] if row["stage"] != "round"]
    return [*before[-1:], curve[-1]]


def _sentence(stage: Stage, policy: str, curve: Sequence[Row]) -> str:
    *before, last = _ends(curve)
    low, name = lower_is_better(stage.info, last), policy.capitalize()
    metric = last["metric"] + " (lower is better)" * low
    if not before:
        player = f" ({last['player']})" if "player" in last else ", untrained" * (last["stage"] == "start")
        return f"{name}{player}: {metric} {figure(last)}."
    (first,) = before
    found = difference([result_of(stage, first)], [result_of(stage, last)])
    since = "since the warm start" if first["stage"] == "warm_start" else "since the start"
    since = "from the warm start alone" if last["stage"] == "warm_start" else since
    if found.is_significant:
        change = f"{_change(last, found)}{_when(curve[curve.index(first) :])}"
        claim = f"{'gained' if (found.mean < 0) == low else 'got worse'} {since}"
        if last["opponent"] == "rivals" and last["games"] and stage.had_opponents(last):
            claim = f"{'pulled ahead of' if (found.mean < 0) == low else 'fell behind'} its rival {since}"
        claim += f": {metric} {_value(first)} to {_value(last)} ({change})"
    elif first["mean"] == last["mean"]:
        claim = f"had no change {since}: {metric} {_value(last)}"
    else:
        claim = f"had no change shown {since}: {metric} {_value(first)} to {_value(last)} ({_change(last, found)})"
    untrained = f" Untrained it had {_value(curve[0])}." if curve[0] is not first else ""
    return f"{name} {claim}.{untrained}"


def _best(stage: Stage, policy: str, curve: Sequence[Row]) -> str:
    """Give the figure of the weights that the run hands over, where those are not its last."""
    with suppress(SelfplayError):  # a metric may be missing at that stage
        best = stage.row(policy, curve[-1]["metric"])
        if best["mean"] != curve[-1]["mean"] or best["stage"] == "start" != curve[-1]["stage"]:
            handed_over = f"the run hands over {_named(best)}, the best on validation: {_value(best)}"
            return f" That is {_named(curve[-1])}; {handed_over}."
    return ""


def _named(row: Row) -> str:
    return {"start": "its starting point", "warm_start": "the warm start"}.get(row["stage"], stage_name(row))


def _value(row: Row) -> str:
    return f"{row['mean']:.1%}" if is_percentage(row["metric"]) else f"{row['mean']:.3f}"


def _change(row: Row, found: Difference) -> str:
    scale, places, unit = (100, 1, " points") if is_percentage(row["metric"]) else (1, 3, "")
    gain, low, high = (f"{scale * value:+.{places}f}" for value in (found.mean, found.low, found.high))
    return f"{gain}{unit}" + f", 95% interval {low} to {high}" * (found.low != found.high)


def _when(curve: Sequence[Row]) -> str:
    """Name the round after which nothing much changed, if that is not the last."""
    first, *rounds = curve
    away = [abs(row["mean"] - curve[-1]["mean"]) for row in rounds]
    place = next(n for n in range(len(away)) if max(away[n:]) <= _NEARLY * abs(curve[-1]["mean"] - first["mean"]))
    if place == len(away) - 1:
        return ""
    number = rounds[place]["round"]
    return f"; {'nearly ' * any(away[place:])}all {'in' if number == 1 else 'by'} round {number}"
