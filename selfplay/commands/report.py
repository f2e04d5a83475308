"""`selfplay report`: a run's page again, or a sweep compared over its seeds, and curves for a paper."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from selfplay.core.errors import SelfplayError, unknown
from selfplay.evaluation.intervals import average
from selfplay.runs.comparison import COSTS, Runs, load_runs
from selfplay.runs.display import Display
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.page import write_page
from selfplay.runs.report import write_report
from selfplay.runs.tables import Table, figure, headline_of, is_percentage

_COLUMNS = ("group", "policy", "metric", "label", *COSTS, "mean", "low", "high", "seeds")


def report(path: Path, metric: str | None = None, curves: Path | None = None, axis: str = "round") -> None:
    if curves and curves.suffix.lower() not in (".svg", ".pdf", ".png"):
        raise SelfplayError(f"--curves {curves}: the name must end in .svg, .pdf or .png")
    try:
        is_run = (path / "run.json").exists()
        if is_run:
            write_report(RunFolder(path), RunFolder(path).metrics)
        if curves or not is_run:
            runs = load_runs(path)
            points = over_seeds(runs, metric)
        if not is_run:
            _compare(path, runs, points)
        if curves:
            _draw(points, axis, curves)
    except OSError as error:
        raise SelfplayError(f"cannot write the report: {error}") from None
    print("Written:", *(own for own in (path / "report.html", None if is_run else path / "summary.csv", curves) if own))


def over_seeds(runs: Runs, metric: str | None) -> list[Row]:
    """Each group's mean at each stage. The interval is over its seeds, or for a single seed over its matches."""
    rows = runs.evaluations.to_dict("records")
    by_run = defaultdict(list)
    for row in rows:
        by_run[row["run"]].append(row)
    wanted = {run: metric or headline_of(by_run[run], own) for run, own in runs.runs[["run", "headline"]].to_numpy()}
    alike = defaultdict(list)
    for row in rows:
        if row["metric"] == wanted[row["run"]]:
            alike[row["group"], row["policy"], row["metric"], row["label"]].append(row)
    if not alike:
        raise SelfplayError(
            unknown("metric", metric, {row["metric"] for row in rows}) if rows else "no run has been evaluated yet"
        )
    points = []
    for own in alike.values():
        means = [row["mean"] for row in own]
        is_share = is_percentage(own[0]["metric"]) and all(0 <= mean <= 1 for mean in means)
        spread = average(means, (0, 1) if is_share else None)._asdict() if len(own) > 1 else own[0]
        costs = {name: fmean(row[name] for row in own) for name in COSTS}
        points.append(
            own[0] | costs | {key: spread[key] for key in ("mean", "low", "high", "games")} | {"seeds": len(own)}
        )
    return points


def _compare(path: Path, runs: Runs, points: Sequence[Row]) -> None:
    last = {(own["group"], own["policy"]): own for own in points}.values()
    lines = [[own["group"], own["policy"], own["metric"], own["label"], figure(own), str(own["seeds"])] for own in last]
    table = Table(["group", "policy", "metric", "stage", "mean (95% interval)", "seeds"], lines)
    title = "The last stage of each group. With one seed, the interval is over matches only"
    unfinished = Table(
        ["run", "status"], runs.runs.loc[runs.runs["status"] != "finished", ["run", "status"]].to_numpy().tolist()
    )
    tables = [(title, table), ("Runs that have not finished", unfinished)]
    for name, shown in tables:
        Display().table(name, shown)
    with (path / "summary.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([_COLUMNS, *([_no_formula(own[key]) for key in _COLUMNS] for own in points)])
    curves: dict[str, dict[str, list[list[object]]]] = defaultdict(lambda: defaultdict(list))
    for own in points:
        curves[own["policy"]][own["group"]].append(
            [own["label"], *(round(own[key], 5) for key in ("mean", "low", "high"))]
        )
    data = {"curves": curves, "metric": ", ".join(dict.fromkeys(own["metric"] for own in points))}
    write_page(path / "report.html", "sweep.html", data, title=path.resolve().name, tables=tables)


def _no_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _draw(points: Sequence[Row], axis: str, file: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    policies = list(dict.fromkeys(own["policy"] for own in points))
    colours = {name: f"C{index % 10}" for index, name in enumerate(dict.fromkeys(own["group"] for own in points))}
    with rc_context(
        {"text.parse_math": False, "pdf.fonttype": 42, "axes.spines.top": False, "axes.spines.right": False}
    ):
        picture = Figure(figsize=(4.2 * len(policies), 3.2), layout="constrained")
        for plot, policy in zip(picture.subplots(1, len(policies), squeeze=False)[0], policies, strict=True):
            for group, colour in colours.items():
                if own := [point for point in points if (point["group"], point["policy"]) == (group, policy)]:
                    x, mean, low, high = ([point[key] for point in own] for key in (axis, "mean", "low", "high"))
                    plot.plot(x, mean, marker="o", markersize=3, color=colour, label=group)
                    plot.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
                    plot.set(title=policy, xlabel=axis, ylabel=own[0]["metric"])
            plot.xaxis.get_major_locator().set_params(integer=axis == "round")
        if len(colours) > 1:
            picture.axes[0].legend(fontsize=7, frameon=False)
        file.parent.mkdir(parents=True, exist_ok=True)
        picture.savefig(file, dpi=150)
