"""Repeats the published results of tabular RecallTrace, on three seeds."""

from contextlib import redirect_stdout
from io import StringIO
from tempfile import TemporaryDirectory

import selfplay
from selfplay.results.tables import figure

RUNS = {
    "self-play": ("investigator", ["evaluation.both_ways=false"]),
    "shuffled rewards": ("investigator", ["evaluation.both_ways=false", "algorithm.shuffle_rewards=true"]),
    "against competent": ("adversary", ["players.investigator=competent", "schedule.phases=null", "schedule.steps=4"]),
}


def main() -> None:
    for name, (policy, overrides) in RUNS.items():
        for seed in range(3):
            with TemporaryDirectory() as folder, redirect_stdout(StringIO()):
                ends_only = ["evaluation.budget=1e-6", "evaluation.validation_games=0", "logger=none"]
                own = [*overrides, *ends_only, f"seed={seed}", f"run_dir={folder}"]
                rows = selfplay.train("experiment=recalltrace_tabular", *own).metrics
            shown = [
                row for row in rows if row.get("metric") in ("bot_f1", "f1", "sampled_f1") and row["policy"] == policy
            ]
            seconds, matches = (sum(row.get(key, 0) for row in rows) for key in ("seconds", "matches"))
            figures = "; ".join(f"{row['stage']} {row['metric']} {figure(row)}" for row in shown)
            print(f"{name}, seed {seed}: {figures}; 200 matches take {200 * seconds / matches:.2f} s", flush=True)


if __name__ == "__main__":
    main()
