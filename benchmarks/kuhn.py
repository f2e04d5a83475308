"""Repeats the published Kuhn poker results: GRPO on three seeds, and every other algorithm on the first.

Each run has one core. Finished runs in the folder are reused, so the command can be stopped and repeated.
"""

import argparse
import os
import subprocess
from pathlib import Path

from launching import train_command

from selfplay.runs.folder import RunFolder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("outputs/kuhn-results"))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at once")
    arguments = parser.parse_args()
    launch = [
        "hydra/launcher=parallel",
        f"hydra.launcher.n_jobs={arguments.jobs}",
        f"hydra.sweep.dir={arguments.folder}",
    ]
    for jobs in (["algo=grpo", "seed=0,1,2"], ["algo=rloo,reinforce,ppo", "seed=0"]):
        subprocess.run(train_command("-m", "env=kuhn", "threads=1", *jobs, *launch), check=True)
    for run in (RunFolder(file.parent) for file in sorted(arguments.folder.glob("*/run.json"))):
        latest, average = (
            [f"{row['mean']:.3f}" for row in run.metrics if row.get("metric") == metric]
            for metric in ("exploitability", "average_exploitability")
        )
        minutes = sum(row.get("seconds", 0) for row in run.metrics) / 60
        print(f"{run.path.name}: {' '.join(latest)}; average policy {average[-1]}; steps took {minutes:.1f} min")


if __name__ == "__main__":
    main()
