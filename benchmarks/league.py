"""Repeats the published league results: `avalon_league`, and latest-only self-play from the same warm start.

Finished runs and cells in the folder are reused, so the command can be stopped and repeated.
"""

import argparse
from pathlib import Path

from avalon import play

import selfplay
from selfplay.results.tables import figure
from selfplay.runs.folder import RunFolder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("outputs/league-results"))
    parser.add_argument("--games", type=int, default=2000, help="against the bots; a cross-play cell has half as many")
    arguments = parser.parse_args()
    root, games = arguments.folder.resolve(), arguments.games
    same_start = [f"warm_start.start_from={root / 'league'}@warm_start", "warm_start.max_steps=0"]
    for name, overrides in {"league": [], "latest_only": same_start}.items():
        if not (root / name / "run.json").exists() or RunFolder(root / name).info()["status"] != "finished":
            selfplay.train(f"experiment=avalon_{name}", *overrides, f"run_dir={root / name}")

    lines = []
    players = {
        "warm_start": f"{root / 'league'}@warm_start",
        **{n: f"{root / n}@last" for n in ("league", "latest_only")},
    }
    for name, player in players.items():
        for policy in ("good", "evil"):
            rows = play(root / "played", policy, {policy: player}, games)
            lines.append(f"{name}, {policy}: {figure(rows['win_rate'])}")
    for name in ("league", "latest_only"):
        selfplay.cross_play(f"runs={root / name}", f"games={games // 2}", "seed=100", "budget=100000")
        steps = [row for row in RunFolder(root / name).metrics if (row["kind"], row["stage"]) == ("train", "round")]
        cost = {key: round(sum(row[key] for row in steps)) for key in ("matches", "tokens_computed", "seconds")}
        lines.append(f"{name} cost: {cost}")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
