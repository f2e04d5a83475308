"""Learning curves: averages each group of runs over its seeds, and plots it with Matplotlib."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from selfplay.evaluation.intervals import Estimate, agree, average
from selfplay.results.comparison.runs import COSTS, Runs
from selfplay.results.tables import headline_of, is_percentage
from selfplay.runs.folder import Row, RunFolder
from selfplay.support.errors import SelfplayError, unknown

_STYLE = {"text.parse_math": False, "pdf.fonttype": 42, "axes.spines.top": False, "axes.spines.right": False}


def over_seeds(runs: Runs, metric: str | None) -> list[Row]:
    """Average each group at each stage. The interval is over its seeds, or for a single seed over its matches."""
    rows = runs.evaluations.to_dict("records")
    by_run = defaultdict(list)
    for row in rows:
        by_run[row["run"]].append(row)
    headlines = runs.runs[["run", "headline"]].to_numpy()
    wanted = {run: metric or headline_of(by_run[run], headline) for run, headline in headlines}
    by_point = defaultdict(list)
    for row in rows:
        if row["metric"] == wanted[row["run"]]:
            by_point[row["group"], row["policy"], row["metric"], row["label"]].append(row)
    if not by_point:
        logged = {row["metric"] for row in rows}
        raise SelfplayError(unknown("metric", metric, logged) if logged else "no run has been evaluated yet")
    points = []
    for by_seed in by_point.values():
        costs = {name: fmean(row[name] for row in by_seed) for name in COSTS}
        points.append(by_seed[0] | costs | mean_of_seeds(by_seed)._asdict() | {"seeds": len(by_seed)})
    return points


def mean_of_seeds(rows: Sequence[Row]) -> Estimate:
    """Average over seeds. If they all agree, use their matches' interval, since Student's would have no width."""
    means, first = [row["mean"] for row in rows], rows[0]
    low, high = min(row["low"] for row in rows), max(row["high"] for row in rows)
    known_exactly = first["stage"] == "start" and not first["games"]
    if len(rows) == 1 or (agree(means) and (not agree([low, high]) or known_exactly)):
        return Estimate(fmean(means), low, high, first["games"])
    return average(means, _range_of(rows))


def _range_of(rows: Sequence[Row]) -> tuple[float, float]:
    """Return the metric's possible range: the game's for a return, else 0 to 1 or from 0 up where that fits."""
    metric, means = rows[0]["metric"], [row["mean"] for row in rows]
    if metric.endswith("return") and (declared := RunFolder(Path(rows[0]["run"])).info().get("return_range")):
        low, high = declared
    elif metric.endswith(("exploitability", "nash_conv")):
        low, high = 0, math.inf
    else:
        is_share = is_percentage(metric) or all(row["low"] >= 0 and row["high"] <= 1 for row in rows)
        low, high = (0, 1) if is_share else (0 if min(means) >= 0 else -math.inf, math.inf)
    return (low, high) if low <= min(means) and max(means) <= high else (-math.inf, math.inf)


def draw(points: Sequence[Row], axis: str, file: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    policies = list(dict.fromkeys(point["policy"] for point in points))
    colours = {name: f"C{index % 10}" for index, name in enumerate(dict.fromkeys(point["group"] for point in points))}
    with rc_context(_STYLE):
        fig = Figure(figsize=(4.2 * len(policies), 3.2), layout="constrained")
        for ax, policy in zip(fig.subplots(1, len(policies), squeeze=False)[0], policies, strict=True):
            for group, colour in colours.items():
                if curve := [point for point in points if (point["group"], point["policy"]) == (group, policy)]:
                    x, mean, low, high = ([point[key] for point in curve] for key in (axis, "mean", "low", "high"))
                    ax.plot(x, mean, marker="o", markersize=3, color=colour, label=group)
                    ax.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
                    ax.set(title=policy, xlabel=axis, ylabel=curve[0]["metric"])
            ax.xaxis.get_major_locator().set_params(integer=axis == "round")
        if len(colours) > 1:
            fig.axes[0].legend(fontsize=7, frameon=False)
        file.parent.mkdir(parents=True, exist_ok=True)
        fig.savefig(file, dpi=150)
