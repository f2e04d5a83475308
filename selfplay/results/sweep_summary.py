"""Summarises which group of a sweep did better: in the terminal, in a CSV file and on an HTML page."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from selfplay.results.comparison.compare import compare
from selfplay.results.comparison.runs import COSTS
from selfplay.results.display import Display
from selfplay.results.jobs import Job
from selfplay.results.page import write_page
from selfplay.results.tables import Table, figure, rounded_estimate
from selfplay.runs.folder import Row
from selfplay.support.errors import SelfplayError
from selfplay.support.terminal import say

_COLUMNS = ("group", "policy", "metric", "label", *COSTS, "mean", "low", "high", "seeds")


def _findings(path: Path, metric: str | None) -> tuple[list[str], list[str]]:
    """Return which group did better and how surely, and the notes on that."""
    try:
        comparisons = compare([f"{path}@last"], metric)  # the stage that the table shows
    except SelfplayError as error:
        return [], [f"The groups are not compared: {error}"]
    notes = dict.fromkeys(note.replace("@last", "") for comparison in comparisons for note in comparison.notes)
    return [str(comparison).replace(f"{path}:", "").replace("@last", "") for comparison in comparisons], list(notes)


def summarise_sweep(path: Path, jobs: Sequence[Job], points: Sequence[Row], metric: str | None) -> None:
    from pandas import DataFrame

    last = {(point["group"], point["policy"]): point for point in points}.values()
    lines = [
        [point["group"], point["policy"], point["metric"], point["label"], figure(point), str(point["seeds"])]
        for point in last
    ]
    table = Table(["group", "policy", "metric", "stage", "mean (95% interval)", "seeds"], lines)
    title = "The last stage of each group. With one seed, the interval is over matches only"
    left_out = [job.left_out for job in jobs if job.status != "finished"]
    findings, notes = _findings(path, metric) if points else (["No job has finished."], [])
    notes = list(dict.fromkeys([*left_out, *(note.removeprefix(f"{path}{os.sep}") for note in notes)]))
    say("\n".join([*findings, *(f"Note: {note}" for note in notes)]))
    Display().table(title, table)
    summary = DataFrame([[_no_formula(point[key]) for key in _COLUMNS] for point in points], columns=_COLUMNS)
    summary.to_csv(path / "summary.csv", index=False, lineterminator="\r\n")
    curves: dict[str, dict[str, list[list[object]]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        curves[point["policy"]][point["group"]].append([point["label"], *rounded_estimate(point)])
    data = {"curves": curves, "metric": ", ".join(dict.fromkeys(point["metric"] for point in points))}
    values = {"tables": [(title, table)], "jobs": jobs, "findings": findings, "notes": notes}
    write_page(path / "report.html", "sweep.html", data, title=path.resolve().name, **values)


def _no_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
