"""`selfplay runs` lists runs with their results."""

import shlex
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from selfplay.commands.compose.habits import user_path
from selfplay.results.jobs import job_of
from selfplay.runs.folder import RunFolder
from selfplay.support.errors import SelfplayError
from selfplay.support.terminal import say

MAX_DEPTH = 4


def list_runs(folders: Sequence[Path]) -> str:
    """The oldest comes first, so that the latest is the last on the screen."""
    for folder in folders:
        if not folder.is_dir():
            raise SelfplayError(f"{folder} is no folder")
    entries = sorted(_entry(RunFolder(path)) for folder in folders for path in _runs_in(folder, MAX_DEPTH))
    return "\n".join(entries) or f"There is no run in {', '.join(map(str, folders))}, down to {MAX_DEPTH} levels."


def _runs_in(folder: Path, depth: int) -> Iterator[Path]:
    if any(folder.glob("run.json")):
        yield folder
    elif depth:
        for inner in folder.glob("[!.]*/"):
            yield from _runs_in(inner, depth - 1)


def _entry(run: RunFolder) -> str:
    job, date, words = job_of(run), datetime.fromtimestamp((run.path / "run.json").lstat().st_mtime).isoformat(), ""
    if job.status != "damaged":
        info = run.info()
        date, words = info.get("started") or date, shlex.join([info["command"], *info.get("command_line", ())])
        words += f" ({info['setting']})" if "setting" in info and "command_line" not in info else ""
    lines = [f"{date[:16].replace('T', ' ')}  {job.status:<11}  {run.path}", words, " ".join(job.result.split())]
    return "\n    ".join(filter(None, lines))


def main(arguments: list[str]) -> None:
    parser = ArgumentParser("selfplay runs", description="List runs with their date, status, command line and result.")
    parser.add_argument(
        "folders", metavar="DIR", nargs="*", type=user_path, default=[Path()], help="by default this one"
    )
    say(list_runs(parser.parse_args(arguments).folders))
