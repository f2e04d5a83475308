"""Records the small run folders that a release writes.

Run it from a checkout of that release: PYTHONPATH=. python record.py FOLDER
"""

import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

SMALL = ["experiment=smoke", "logger=none", "logged_episodes=1", "threads=1"]
TINY = [*SMALL, "model=tiny", "model.lora_rank=1", "model.device=cpu"]
RUNS = {
    "league": [*TINY, "env=avalon", "league.uniform=1", "league.prioritised=1"],
    "ppo": [*TINY, "env=kuhn", "algo=ppo"],
    "table": [*SMALL, "env=recalltrace", "model=tabular", "algo=reinforce"],
    "network": [*SMALL, "env=alignment", "model=mlp", "algo=ppo", "env.days=10"],
    "sweep": ["-m", "seed=0,1", *TINY, "env=kuhn", "algo=rloo"],
}
ON_ROWS = [*TINY, "env.data=tickets.csv", "sampling.max_tokens=4", "evaluation.games=12"]
RUNS_ON_ROWS = {
    "task": [*ON_ROWS, "env=task", "env.reward={name:regex,pattern:'[a-m]'}"],
    "judged": [*ON_ROWS, "env=duel"],
}
LATER_RUNS = {
    "lookahead": [*TINY, "env=kuhn", "algo=lookahead"],
    "branch": [*SMALL, "from_run=lookahead@1", "algo=rloo"],
}
TICKETS = "ticket,prompt,answer,split\n" + "".join(
    f"T{n},Price of item {n // 2}?,{n // 2}.50,{'test' if n < 8 else 'train'}\n" for n in range(120)
)
ROUNDS = 2
PROGRAM = [sys.executable, "-c", f"import sys; sys.path[0] = {str(Path.cwd())!r}; import selfplay.cli as c; c.main()"]


def write_runs(archive, runs, files):
    """Beside each run are the metrics that the release itself gives for one more round."""
    with TemporaryDirectory() as scratch, tarfile.open(archive, "w:xz") as tar:
        for name, text in files.items():
            Path(scratch, name).write_text(text)
            tar.add(Path(scratch, name), name)

        def train(name, rounds):
            where = f"hydra.sweep.dir={name}" if "-m" in runs[name] else f"run_dir={name}"
            subprocess.run([*PROGRAM, "train", *runs[name], f"rounds={rounds}", where], cwd=scratch, check=True)

        for name in runs:
            train(name, ROUNDS)
            tar.add(
                Path(scratch, name),
                name,
                filter=lambda own: None if own.name.endswith((".html", "multirun.yaml")) else own,
            )
            train(name, ROUNDS + 1)
            for file in Path(scratch, name).rglob("metrics.jsonl"):
                tar.add(file, f"continued/{file.relative_to(scratch)}")


def write_exports(folder):
    """Export the task's run in both forms."""
    with TemporaryDirectory() as scratch, tarfile.open(folder / "exports.tar.xz", "w:xz") as tar:
        with tarfile.open(folder / "rows.tar.xz") as runs:
            runs.extractall(scratch, filter="data")
        for form in ("adapter", "merged"):
            subprocess.run([*PROGRAM, "export", "task@2", form, "--format", form], cwd=scratch, check=True)
            tar.add(Path(scratch, form), form)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    if Path("conf/env/task.yaml").exists():  # the first release had no games on a user's rows
        write_runs(folder / "rows.tar.xz", RUNS_ON_ROWS, {"tickets.csv": TICKETS})
        write_runs(folder / "later.tar.xz", LATER_RUNS, {})
        write_exports(folder)
    else:
        write_runs(folder / "runs.tar.xz", RUNS, {})
