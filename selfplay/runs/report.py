"""`report.html`: one offline page with the headline curves and a few whole matches."""

from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from selfplay.runs.files import write_text
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.tables import figure, history_table, stage_name, stage_table

MAX_REPLAYS = 8


def write_report(run: RunFolder, metrics: list[Row]) -> None:
    info = run.info()
    rows = [row for row in metrics if row["kind"] == "eval"]
    latest = [row for row in rows if stage_name(row) == stage_name(rows[-1])]
    policies = dict.fromkeys(row["policy"] for row in rows)
    # Autoescaping is what keeps model text from becoming markup.
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("report.html.jinja").render(
        info=info,
        name=run.path.resolve().name,
        history=history_table(rows, info["headline"]),
        latest=stage_table(latest),
        latest_name=stage_name(latest[0]) if latest else "",
        curves={
            policy: _curve([row for row in rows if row["policy"] == policy], info["headline"]) for policy in policies
        },
        replays=list(islice(run.episodes(episodes_name(latest[0]["stage"], latest[0]["round"])), MAX_REPLAYS))
        if latest
        else [],
    )
    write_text(run.path / "report.html", page)


def episodes_name(stage: str, round_number: int) -> str:
    return f"eval-round-{round_number:04d}" if stage == "round" else f"eval-{stage}"


def _curve(rows: list[Row], headline: str) -> dict[str, Any] | None:
    """Points and the bot's level, scaled to a 100 by 100 plot."""
    points = [row for row in rows if row["metric"] == headline]
    if len(points) < 2:
        return None
    bot = [row["mean"] for row in rows if row["metric"] == f"bot_{headline}"]
    bottom = min(0.0, *bot, *(row["low"] for row in points))
    top = max(1.0 if headline.endswith("_rate") else bottom + 1e-9, *bot, *(row["high"] for row in points))

    def height(value: float) -> float:
        return round(100 * (top - value) / (top - bottom), 2)

    return {
        "top": top,
        "bottom": bottom,
        "bot": height(bot[0]) if bot else None,
        "points": [
            {
                "x": round(100 * index / (len(points) - 1), 2),
                "stage": stage_name(row),
                "text": figure(row),
                **{key: height(row[key]) for key in ("mean", "low", "high")},
            }
            for index, row in enumerate(points)
        ],
    }
