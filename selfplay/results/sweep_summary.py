"""Summarises which group of a sweep did better: in the terminal, in a CSV file and on an HTML page."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from selfplay.results.comparison.compare import NO_DIFFERENCE, Comparison, compare
from selfplay.results.comparison.runs import COSTS
from selfplay.results.display import Display
from selfplay.results.jobs import Job, short_names
from selfplay.results.page import write_page
from selfplay.results.report import link_to_sweep
from selfplay.results.tables import Table, figure, format_change, rounded_estimate
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.records import lower_is_better
from selfplay.runs.sweeps import SUMMARY_FILE
from selfplay.support.errors import SelfplayError
from selfplay.support.terminal import say

log = logging.getLogger(__name__)

MAX_GROUPS = 24
"""Pairs grow with the square of the groups, so more than these are only compared with the first."""
_MAX_SENTENCES = 3
_COLUMNS = ("group", "policy", "metric", "label", *COSTS, "mean", "low", "high", "seeds")


def summarise_sweep(path: Path, jobs: Sequence[Job], points: Sequence[Row], metric: str | None) -> None:
    from pandas import DataFrame

    rankings = _rankings(points)
    comparisons, notes = _comparisons(path, metric, len({point["group"] for point in points}))
    findings = _findings(comparisons, rankings) if points else ["No job has finished."]
    left_out = [job.left_out for job in jobs if job.status != "finished"]
    notes = [note for note in dict.fromkeys(n.removeprefix(f"{path}{os.sep}") for n in notes) if note not in left_out]
    title = "Each group's last stage, best first. With one seed, the interval is over matches only"
    table = _ranking_table(rankings, comparisons)
    say("\n".join([*findings, *(f"Note: {note}" for note in (*left_out, *notes))]))
    Display().table(title, table)
    summary = DataFrame([[_no_formula(point[key]) for key in _COLUMNS] for point in points], columns=_COLUMNS)
    summary.to_csv(path / SUMMARY_FILE, index=False, lineterminator="\r\n")
    curves: dict[str, dict[str, list[list[object]]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        curves[point["policy"]][point["group"]].append([point["label"], *rounded_estimate(point)])
    data = {"curves": curves, "metric": ", ".join(dict.fromkeys(point["metric"] for point in points))}
    values: Row = {
        "ranking": (title, table),
        "tables": [("Every comparison", _pair_table(comparisons))],
        "notes": notes,
    }
    values |= {"jobs": list(zip(short_names(jobs), jobs, strict=True)), "findings": findings, "left_out": len(left_out)}
    write_page(path / "report.html", "sweep.html", data, title=path.resolve().name, **values)
    for job in jobs:
        if job.link and job.status not in ("running", "damaged"):  # a running job writes its own page
            try:
                link_to_sweep(RunFolder(path / job.name))
            except (OSError, SelfplayError) as error:
                log.warning("warning: the page of %s has no link to the sweep's: %s", job.name, error)


def _rankings(points: Sequence[Row]) -> dict[str, list[Row]]:
    """Order the groups' last stages for each policy, the best first."""
    rankings = defaultdict(list)
    for point in {(point["group"], point["policy"]): point for point in points}.values():
        rankings[point["policy"]].append(point)
    for ranking in rankings.values():
        first = {key: ranking[0][key] for key in ("policy", "metric")}
        # A table has NaN where a row lacks a key.
        is_low = ranking[0].get("lower_is_better") is True or lower_is_better(
            RunFolder(Path(ranking[0]["run"])).info(), first
        )
        ranking.sort(key=lambda point: (point["metric"], point["mean"] if is_low else -point["mean"]))
    return rankings


def _comparisons(path: Path, metric: str | None, groups: int) -> tuple[list[Comparison], list[str]]:
    """Compare the groups, under the names that the tables give them, and collect the notes on that."""

    def plain(text: str) -> str:
        return text.replace(f"{path}:", "").replace("@last", "")

    if not groups:
        return [], []
    try:
        found = compare([f"{path}@last"], metric, every_pair=groups <= MAX_GROUPS)  # the stage that the table shows
    except SelfplayError as error:
        return [], [f"The groups are not compared: {error}"]
    notes = [plain(note) for comparison in found for note in comparison.notes]
    if groups > MAX_GROUPS:
        notes.append(
            f"With over {MAX_GROUPS} groups, each is compared with the first only. `selfplay compare` takes any two."
        )
    return [pair._replace(baseline=plain(pair.baseline), candidate=plain(pair.candidate)) for pair in found], notes


def _findings(comparisons: Sequence[Comparison], rankings: dict[str, list[Row]]) -> list[str]:
    """Say each comparison if there are few. Otherwise count them, and set the best two against each other."""
    findings = []
    for policy, ranking in rankings.items():
        pairs = [pair for pair in comparisons if pair.policy == policy]
        if len(pairs) > _MAX_SENTENCES:
            differing = sum(pair.verdict != NO_DIFFERENCE for pair in pairs)
            lead = f"{ranking[0]['group']} has the best mean of {len(ranking)} groups"
            findings.append(f"{policy}: {lead}. A difference is shown in {differing} of {len(pairs)} comparisons.")
            best_two = {point["group"] for point in ranking[:2]}
            pairs = [pair for pair in pairs if {pair.baseline, pair.candidate} == best_two]
        findings += map(str, pairs)
    return findings


def _ranking_table(rankings: dict[str, list[Row]], comparisons: Sequence[Comparison]) -> Table:
    wins = {(pair.policy, pair.candidate, pair.baseline) for pair in comparisons if pair.verdict == "better"}
    wins |= {(pair.policy, pair.baseline, pair.candidate) for pair in comparisons if pair.verdict == "worse"}
    lines = []
    for policy, ranking in rankings.items():
        for rank, point in enumerate(ranking, start=1):
            beaten = [f"#{n}" for n, other in enumerate(ranking, 1) if (policy, point["group"], other["group"]) in wins]
            measured = [point["metric"], point["label"], str(point["seeds"])]
            lines.append([policy, f"#{rank}", point["group"], figure(point), ", ".join(beaten) or "-", *measured])
    return Table(["policy", "rank", "group", "mean (95% interval)", "better than", "metric", "stage", "seeds"], lines)


def _pair_table(comparisons: Sequence[Comparison]) -> Table:
    lines = []
    for pair in comparisons:
        (gain, low, high), unit = format_change(pair.metric, (pair.difference, pair.low, pair.high), places=4)
        lines.append([pair.policy, pair.candidate, pair.baseline, pair.verdict, f"{gain}{unit} ({low} to {high})"])
    return Table(["policy", "group", "against", "verdict", "difference (interval)"], lines)


def _no_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
