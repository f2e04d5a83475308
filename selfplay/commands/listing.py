"""`selfplay list` shows every preset, with the line that opens its file."""

from pathlib import Path

_GROUPS = {
    "env": "Games",
    "algorithm": "Algorithms",
    "schedule": "Schedules",
    "model": "Models",
    "sampler": "Samplers",
    "distributed": "On several ranks",
    "logger": "Loggers",
    "experiment": "Experiments",
}


def describe(file: Path) -> str:
    comments = (line[2:] for line in file.read_text(encoding="utf-8").splitlines() if line.startswith("# "))
    return next((line for line in comments if not line.startswith("@package")), "")


def listing(config_dir: Path) -> str:
    lines = []
    for group, title in _GROUPS.items():
        files = sorted(config_dir.glob(f"{group}/[!_]*.yaml"))
        width = max(len(file.stem) for file in files)
        lines += [f"{title} ({group}=)", *(f"  {file.stem:<{width}}  {describe(file)}" for file in files), ""]
    return "\n".join(lines)
