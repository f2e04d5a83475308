"""Repeats the published Avalon results: the default run on three seeds, and its controls.

Finished runs in the folder are reused, so the command can be stopped and repeated.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

from launching import train_command

import selfplay
from selfplay.runs.folder import Row, RunFolder
from selfplay.runs.tables import figure


def train(folder: Path, overrides: Sequence[str]) -> dict[str, Any]:
    """Run the README's command in a process of its own, and note its time and memory."""
    cost_file = folder.with_suffix(".cost.json")
    if not cost_file.exists():
        unbroken, started = not folder.exists(), time.monotonic()
        command = train_command("env=avalon", "algo=grpo", "rounds=5", *overrides, f"run_dir={folder}")
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
        if status:
            sys.exit(f"failed: {' '.join(command)}")
        cost = {"minutes": (time.monotonic() - started) / 60, "rss_mb": usage.ru_maxrss / 1024}
        cost_file.write_text(json.dumps(cost if unbroken else {}))
    rows = RunFolder(folder).metrics
    steps = [row for row in rows if "selfplay_share" in row]
    return {
        **json.loads(cost_file.read_text()),
        "training_matches": sum(row["matches"] for row in steps),
        "selfplay_share": fmean(row["selfplay_share"] for row in steps),
        "warm_start": {row["policy"]: (row["step"], row["agreement"]) for row in rows if "agreement" in row},
        "curve": {
            policy: [
                round(row["mean"], 3) for row in rows if row.get("metric") == "win_rate" and row["policy"] == policy
            ]
            for policy in ("good", "evil")
        },
    }


def train_each(root: Path, runs: Sequence[tuple[str, list[str]]], overrides: Sequence[str]) -> dict[str, Any]:
    with ThreadPoolExecutor(os.cpu_count()) as cores:
        return dict(cores.map(lambda run: (run[0], train(root / run[0], [*run[1], *overrides])), runs))


def play(folder: Path, policy: str, player: str, games: int, overrides: Sequence[str] = ()) -> dict[str, Row]:
    """Matches against the naive bots, on a seed that no run has seen."""
    if not (folder / "run.json").exists() or RunFolder(folder).info()["status"] != "finished":
        selfplay.evaluate(f"players.{policy}={player}", f"games={games}", "seed=100", f"run_dir={folder}", *overrides)
    return {row["metric"]: row for row in RunFolder(folder).metrics if row["policy"] == policy}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("outputs/avalon-results"))
    parser.add_argument("--games", type=int, default=2000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("overrides", nargs="*", help="for the training runs")
    arguments = parser.parse_args()
    root = arguments.folder.resolve()
    root.mkdir(parents=True, exist_ok=True)
    asked, record = json.dumps([arguments.games, arguments.seeds, arguments.overrides]), root / "arguments.json"
    if record.exists() and record.read_text() != asked:
        parser.error(f"{root} holds results for other games, seeds or overrides: {record.read_text()}")
    record.write_text(asked)

    runs = {f"seed{seed}": [f"seed={seed}"] for seed in arguments.seeds}
    # The control trains Evil alone, against the Good of the run with the same seed.
    controls = {
        f"{name}-shuffled": [*own, "experiment=avalon_shuffled", f"players.good={root / name}"]
        for name, own in runs.items()
    }
    # The first run has the machine to itself, which gives the published time. The rest take one core each.
    first, *rest = runs.items()
    training = train_each(root, [first], arguments.overrides)
    for batch in (rest, list(controls.items())):
        training |= train_each(root, batch, ["threads=1", *arguments.overrides])

    contests: dict[str, tuple[str, str, list[str]]] = {"evil-vote_reader": ("evil", "vote_reader", [])}
    for policy, names in (("good", [*runs]), ("evil", [*runs, *controls])):
        contests |= {f"{policy}-{bot}": (policy, bot, []) for bot in ("random", "naive")}
        for name in names:
            contests[f"{policy}-{name}-warm_start"] = policy, f"{root / name}@warm_start", []
            contests[f"{policy}-{name}"] = policy, str(root / name), []
    for name in runs:
        contests[f"evil-{name}-uniform"] = "evil", str(root / name), ["env.assassination=uniform"]
    results = {
        label: play(root / "played" / label, policy, player, arguments.games, overrides)
        for label, (policy, player, overrides) in sorted(contests.items())
    }

    (root / "results.json").write_text(json.dumps({"training": training, "played": results}, indent=2))
    for name, summary in training.items():
        print(name, json.dumps(summary))
    for label, rows in results.items():
        endings = ", ".join(f"{key} {row['mean']:.1%}" for key, row in rows.items() if key.startswith("ending_"))
        print(f"{label}: greedy {figure(rows['win_rate'])}, sampled {figure(rows['sampled_win_rate'])}; {endings}")


if __name__ == "__main__":
    main()
