"""Translates what earlier releases stored in a run folder into what it means today."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from selfplay.runs.files import absolute, exists

FORMER_OPTIONS: dict[str, dict[str, Any]] = {
    "recalltrace": {"trail": "warm", "adversary_pay": "capped"},
    "duel": {"cut_pay": 1.0, "opener_attempts": None, "archive": {"size": 0}},
    "avalon": {"backers": False},
    "mutation": {"all_columns": False},
    "task": {"tool_history": False},
}
"""A stored run that lacks one of these options of its game was played so, although the default is another."""
LOWER_IS_BETTER = {"adversary": ("f1",), "investigator": ("survival",), "mutator": ("accuracy",)}
"""These apply to a run that does not say which metrics each policy wants low."""


def upgrade_config(stored: dict[str, Any]) -> None:
    """Write out the former defaults that a stored config relied on, and drop those that the user never chose."""
    if isinstance(env := stored.get("env"), dict):
        if "reward_seconds" in env and "split_by" not in env:  # a conversation game, whatever its name
            env["split_by"] = "row"
            if env.get("reward_concurrency") == 16:
                env["reward_concurrency"] = None
        stored["env"] = FORMER_OPTIONS.get(str(env.get("name")), {}) | env
    remote = stored.get("remote", {})
    if remote.get("key_variable") == "OPENAI_API_KEY" and "outage_seconds" not in remote:
        del remote["key_variable"]


def fill_players_follow(config: dict[str, Any], is_saved_policy: Callable[[object], bool]) -> None:
    """Before `players_follow`, a saved policy played with the config's settings, and not with its run's."""
    if config["players_follow"] is None:
        keys = [*(f"sampling.{name}" for name in config["sampling"]), "model.four_bit", "model.dtype"]
        config["players_follow"] = {key: keys for key, spec in config["players"].items() if is_saved_policy(spec)}


def bare_run(info: Mapping[str, Any]) -> str:
    """Return the snapshot for which a run without `@` stood when this one began."""
    return info.get("bare_run", "last")


def guess_place(run_path: Path, run_dir: object, path: str, may_be_a_bot: bool) -> Path | None:
    """Find a file for a run that recorded no places. A relative `run_dir` shows the working folder that it had."""
    folder = run_path.resolve()
    began_in = [above for above in folder.parents if absolute(above / str(run_dir)) == folder]
    if str(run_dir).startswith(("/", "~")):
        began_in = []
    around = () if may_be_a_bot else folder.parents  # runs are often named after the bots that they met
    places = (absolute(start / path) for start in (*began_in[:1], Path.cwd(), *around))
    return next(filter(exists, places), None)


def split_records(run_path: Path, env: Mapping[str, Any], held_out: Iterable[Mapping[str, Any]]) -> list[dict]:
    """A run without `split.json` knows only the ids of the rows that it was tested on."""
    if env.get("split_by") != "row" or not env.get("data"):
        return []
    return [{"run": str(run_path), "data": env["data"], "tested": sorted({match["case"] for match in held_out})}]


def own_measures(info: Mapping[str, Any]) -> Mapping[str, str]:
    """Return the metric of each policy that the headline does not measure, which the first release did not record."""
    return info.get("own_measures", {"investigator": "accuracy"} if info["headline"] == "survival" else {})


def headline_play(info: Mapping[str, Any], rows: Iterable[Mapping[str, Any]]) -> str:
    """Return "greedy" or "sampled". An older run shows it only by naming the other way, and else gets ""."""
    named = {row["metric"].partition("_")[0] for row in rows}
    return info.get("headline_play") or ("greedy" if "sampled" in named else "sampled" if "greedy" in named else "")
