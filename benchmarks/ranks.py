"""Times the same training steps on one process and on several ranks, on the same cores."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from launching import train_command

from selfplay.runs.folder import RunFolder

# The entropy bonus makes every token count, whatever the rewards are.
WORK = """env.view=transcript schedule=shared rounds=1 schedule.steps=2 schedule.groups=2 schedule.group_size=2
league.bots=0 algorithm.kl=0 algorithm.entropy=0.01 warm_start.max_steps=0 evaluation.games=0 logger=none"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    several = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={arguments.ranks}"]
    settings = {
        "1 process, 1 thread": ([], "threads=1"),
        "1 process, all cores": ([], "threads=null"),
        f"{arguments.ranks} ranks, ddp": (several, "distributed=ddp"),
        f"{arguments.ranks} ranks, zero3": (several, "distributed=zero3"),
    }
    for name, (launcher, own) in settings.items():
        with tempfile.TemporaryDirectory() as folder:
            overrides = [*WORK.split(), own, *arguments.overrides, f"run_dir={folder}"]
            subprocess.run(train_command(*overrides, launcher=launcher), check=True, stdout=subprocess.DEVNULL)
            steps = [row for row in RunFolder(Path(folder)).metrics if "seconds" in row]
        each = ", ".join(f"{row['seconds']:.1f} s for {row['tokens_computed']:,} tokens" for row in steps)
        print(f"{name}: {sum(row['seconds'] for row in steps):.1f} s ({each})", flush=True)


if __name__ == "__main__":
    main()
