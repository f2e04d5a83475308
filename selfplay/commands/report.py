"""`selfplay report` writes a run's page again, summarises a sweep over its seeds, and draws curves for a paper."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from selfplay.core.errors import SelfplayError, unknown
from selfplay.core.terminal import say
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
        is_run = (path / "run.json").exists() or RunFolder(path).has_begun
        if is_run:
            write_report(RunFolder(path), RunFolder(path).metrics)
        if curves or not is_run:
            runs = load_runs(path)
            points = over_seeds(runs, metric)
        if not is_run:
            _summarise_sweep(path, runs, points)
        if curves:
            _draw(points, axis, curves)
    except OSError as error:
        raise SelfplayError(f"cannot write the report: {error}") from None
    written = filter(None, (path / "report.html", None if is_run else path / "summary.csv", curves))
    say(f"Written: {' '.join(map(str, written))}")


def over_seeds(runs: Runs, metric: str | None) -> list[Row]:
    """Average each group at each stage. The interval is over its seeds, or for a single seed over its matches."""
    rows = runs.evaluations.to_dict("records")
    by_run = defaultdict(list)
    for row in rows:
        by_run[row["run"]].append(row)
    headlines = runs.runs[["run", "headline"]].to_numpy()
    wanted = {run: metric or headline_of(by_run[run], headline) for run, headline in headlines}
    alike = defaultdict(list)
    for row in rows:
        if row["metric"] == wanted[row["run"]]:
            alike[row["group"], row["policy"], row["metric"], row["label"]].append(row)
    if not alike:
        raise SelfplayError(
            unknown("metric", metric, {row["metric"] for row in rows}) if rows else "no run has been evaluated yet"
        )
    points = []
    for by_seed in alike.values():
        means = [row["mean"] for row in by_seed]
        is_share = is_percentage(by_seed[0]["metric"]) and all(0 <= mean <= 1 for mean in means)
        spread = average(means, (0, 1) if is_share else None)._asdict() if len(by_seed) > 1 else by_seed[0]
        costs = {name: fmean(row[name] for row in by_seed) for name in COSTS}
        points.append(
            by_seed[0]
            | costs
            | {key: spread[key] for key in ("mean", "low", "high", "games")}
            | {"seeds": len(by_seed)}
        )
    return points


def _summarise_sweep(path: Path, runs: Runs, points: Sequence[Row]) -> None:
    from pandas import DataFrame

    last = {(point["group"], point["policy"]): point for point in points}.values()
    lines = [
        [point["group"], point["policy"], point["metric"], point["label"], figure(point), str(point["seeds"])]
        for point in last
    ]
    table = Table(["group", "policy", "metric", "stage", "mean (95% interval)", "seeds"], lines)
    title = "The last stage of each group. With one seed, the interval is over matches only"
    unfinished = Table(
        ["run", "status"], runs.runs.loc[runs.runs["status"] != "finished", ["run", "status"]].to_numpy().tolist()
    )
    tables = [(title, table), ("Runs that have not finished", unfinished)]
    for name, shown in tables:
        Display().table(name, shown)
    summary = DataFrame([[_no_formula(point[key]) for key in _COLUMNS] for point in points], columns=_COLUMNS)
    summary.to_csv(path / "summary.csv", index=False, lineterminator="\r\n")
    curves: dict[str, dict[str, list[list[object]]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        curves[point["policy"]][point["group"]].append(
            [point["label"], *(round(point[key], 5) for key in ("mean", "low", "high"))]
        )
    data = {"curves": curves, "metric": ", ".join(dict.fromkeys(point["metric"] for point in points))}
    write_page(path / "report.html", "sweep.html", data, title=path.resolve().name, tables=tables)


def _no_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _draw(points: Sequence[Row], axis: str, file: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    policies = list(dict.fromkeys(point["policy"] for point in points))
    colours = {name: f"C{index % 10}" for index, name in enumerate(dict.fromkeys(point["group"] for point in points))}
    with rc_context(
        {"text.parse_math": False, "pdf.fonttype": 42, "axes.spines.top": False, "axes.spines.right": False}
    ):
        picture = Figure(figsize=(4.2 * len(policies), 3.2), layout="constrained")
        for plot, policy in zip(picture.subplots(1, len(policies), squeeze=False)[0], policies, strict=True):
            for group, colour in colours.items():
                if curve := [point for point in points if (point["group"], point["policy"]) == (group, policy)]:
                    x, mean, low, high = ([point[key] for point in curve] for key in (axis, "mean", "low", "high"))
                    plot.plot(x, mean, marker="o", markersize=3, color=colour, label=group)
                    plot.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
                    plot.set(title=policy, xlabel=axis, ylabel=curve[0]["metric"])
            plot.xaxis.get_major_locator().set_params(integer=axis == "round")
        if len(colours) > 1:
            picture.axes[0].legend(fontsize=7, frameon=False)
        file.parent.mkdir(parents=True, exist_ok=True)
        picture.savefig(file, dpi=150)
