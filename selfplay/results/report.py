"""A run's `report.html`: its verdict, curves, cases, cross-play, ratings and replays."""

import json
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from selfplay.results import tables
from selfplay.results.case_listing import ATTACK_OUTCOMES
from selfplay.results.case_table import pack_cases
from selfplay.results.crossplay import crossplay_of
from selfplay.results.exchanges import MARKS
from selfplay.results.page import MAX_BYTES, plotly_script, size_in_page, write_page
from selfplay.results.replays import evenly_spaced, pack_replays
from selfplay.results.tables import headline_rows, rounded_estimate, sample_size, stage_name, stage_table
from selfplay.results.verdict import verdict_of
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.logs import POSITION
from selfplay.runs.migrations import headline_play
from selfplay.runs.records import lower_is_better
from selfplay.runs.sweeps import is_in_a_sweep
from selfplay.support.errors import SelfplayError, unknown

log = logging.getLogger(__name__)

MAX_POINTS = 300
_HEAD_BYTES, _TEMPLATE_BYTES = 50_000, 300_000


def write_report(run: RunFolder, metrics: Sequence[Row], status: str | None = None, metric: str | None = None) -> None:
    """Write the report, which opens on `metric` or else on each policy's headline metric."""
    info, evaluated = run.info(), [row for row in metrics if row["kind"] == "eval"]
    played = [row for row in evaluated if "hook" not in row]
    latest = [row for row in played if stage_name(row) == stage_name(played[-1])]
    curves, training, crossplay = _evaluation_curves(evaluated), _training_curves(metrics), crossplay_of(run)
    if metric is not None and metric not in curves:
        raise SelfplayError(f"--metric: {unknown('metric', metric, curves)}")
    data = {
        "metric": metric,
        "measures": {row["policy"]: row["metric"] for row in headline_rows(evaluated, info)},
        "lower": sorted({(row["policy"], row["metric"]) for row in evaluated if lower_is_better(info, row)}),
        "evaluation": curves,
        "training": training,
        "components": _components(run, training),
        "crossplay": crossplay and crossplay.map,
        "ratings": _ratings(run),
        "marks": MARKS,
        "attack_outcomes": ATTACK_OUTCOMES,
    }
    titled = [("Every stage", tables.history_table(evaluated, info))]
    titled += [*tables.hook_tables(evaluated), *tables.training_tables(metrics)]
    if latest:
        titled.append((f"All metrics: {stage_name(latest[0])}, {sample_size(latest)}", stage_table(latest)))
    # A table takes about twice as much room in HTML as in JSON.
    room = MAX_BYTES - _TEMPLATE_BYTES - len(plotly_script()) - size_in_page(data) - 2 * size_in_page(titled)
    cases = pack_cases(run, 2 * room // 3)
    data["cases"] = cases and cases["lists"]
    data["replays"] = pack_replays(run, headline_play(info, evaluated), room - size_in_page(cases))
    is_thinned = (
        max(Counter((row["stage"], row["policy"], row.get("metric")) for row in metrics).values(), default=0)
        > MAX_POINTS
    )
    values = {
        "cases": cases,
        "is_thinned": is_thinned,
        "verdict": verdict_of(run, status, metrics),
        "crossplay": crossplay,
        "in_sweep": is_in_a_sweep(run.path),
    }
    title = run.path.resolve().name
    write_page(run.path / "report.html", "report.html", data, title=title, info=info, tables=titled, **values)


def link_to_sweep(run: RunFolder) -> None:
    """Write the report again if it is older than its sweep's page, and so has no link to that."""
    with (run.path / "report.html").open("rb") as page:
        is_linked = b'<a id="sweep"' in page.read(_HEAD_BYTES)
    if is_in_a_sweep(run.path) and not is_linked:
        write_report(run, run.metrics)


def _evaluation_curves(rows: Sequence[Row]) -> dict[str, dict[str, list[Any]]]:
    """Collect each stage's mean and interval, by metric and policy."""
    curves: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        curves[row["metric"]][row["policy"]].append([stage_name(row), *rounded_estimate(row)])
    return {
        metric: {policy: evenly_spaced(points, MAX_POINTS) for policy, points in by_policy.items()}
        for metric, by_policy in curves.items()
    }


def _training_curves(rows: Sequence[Row]) -> dict[str, dict[str, list[list[float]]]]:
    """Collect each step's value by metric and policy, averaged in blocks if the run is long."""
    points: dict[str, dict[str, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    steps: dict[tuple[str, str], int] = defaultdict(int)
    for row in rows:
        if row["kind"] == "train":
            steps[row["stage"], row["policy"]] += 1
            for key in sorted(row.keys() - POSITION):
                name = key if row["stage"] == "round" else f"warm start/{key}"
                points[name][row["policy"]].append((steps[row["stage"], row["policy"]], row[key]))

    def thinned(curve: list[tuple[int, float]]) -> list[list[float]]:
        size = math.ceil(len(curve) / MAX_POINTS)
        blocks = (curve[start : start + size] for start in range(0, len(curve), size))
        return [[block[-1][0], float(f"{fmean(value for _, value in block):.5g}")] for block in blocks]

    return {name: {policy: thinned(curve) for policy, curve in by_policy.items()} for name, by_policy in points.items()}


def _components(run: RunFolder, training: Mapping[str, Mapping[str, Any]]) -> dict[str, list[tuple[str, str]]]:
    """List the metric and the name of each reward component, for each policy that it paid."""
    roles, components = run.config()["env"].get("roles"), defaultdict(list)
    info = run.info()
    for component in info["reward_components"]:
        name = component.removeprefix("reward_")
        if info.get("reward_weights", {}).get(name, 0) < 0 and "penalty" not in name.casefold():
            name += " penalty"
        for policy in training.get(f"game/{component}", ()):
            is_opposed = isinstance(roles, dict) and roles.get(policy, {}).get("opposed")
            components[policy].append((f"game/{component}", f"{policy}: {'against ' if is_opposed else ''}{name}"))
    return components


def _ratings(run: RunFolder) -> Row:
    file = run.path / "league.json"
    try:
        return json.loads(file.read_bytes())["ratings"] if file.exists() else {}
    except (ValueError, KeyError, TypeError) as error:
        log.warning("warning: %s is damaged, so the report has no ratings: %r", file, error)
        return {}
