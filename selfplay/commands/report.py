"""`selfplay report` writes a run's page again, summarises a sweep over its seeds, and draws curves for a paper."""

import logging
from argparse import ArgumentParser
from pathlib import Path

from selfplay.commands.compose.habits import user_path
from selfplay.results.comparison.runs import COSTS, load_runs
from selfplay.results.curves import draw, over_seeds
from selfplay.results.jobs import jobs_of
from selfplay.results.report import write_report
from selfplay.results.sweep_summary import summarise_sweep
from selfplay.results.verdict import verdict_of
from selfplay.runs.folder import RunFolder
from selfplay.runs.sweeps import SUMMARY_FILE
from selfplay.support.errors import SelfplayError
from selfplay.support.terminal import say

log = logging.getLogger(__name__)


def report(path: Path, metric: str | None = None, curves: Path | None = None, axis: str = "round") -> None:
    if curves and curves.suffix.lower() not in (".svg", ".pdf", ".png"):
        raise SelfplayError(f"--curves {curves}: the name must end in .svg, .pdf or .png")
    try:
        is_run = (path / "run.json").exists() or RunFolder(path).has_begun
        if is_run:
            write_report(RunFolder(path), RunFolder(path).metrics, metric=metric)
            say(str(verdict_of(RunFolder(path))))
        jobs = [] if is_run else jobs_of(path)
        if jobs and not any(job.has_figures and job.status == "finished" for job in jobs):
            summarise_sweep(path, jobs, [], metric)
            if curves:
                raise SelfplayError(f"--curves: no job of {path} has finished")
        elif not is_run:
            points = over_seeds(load_runs(path).finished(), metric)
            summarise_sweep(path, jobs, points, metric)
        elif curves:
            points = over_seeds(load_runs(path), metric)
        if curves:
            draw(points, axis, curves)
    except OSError as error:
        raise SelfplayError(f"cannot write the report: {error}") from None
    written = filter(None, (path / "report.html", None if is_run else path / SUMMARY_FILE, curves))
    say(f"Written: {' '.join(map(str, written))}")


def conclude_sweep(path: Path) -> None:
    """Report on a sweep that has just ended. A failure to do so must not hide how its jobs went."""
    try:
        if any(RunFolder(file.parent).has_begun for file in path.glob("*/run.json")):
            say("")
            report(path)
    except SelfplayError as error:
        log.warning("warning: the sweep has no page: %s", error)


def main(arguments: list[str]) -> None:
    parser = ArgumentParser("selfplay report", description="Write a run's page again, or compare a sweep's runs.")
    parser.add_argument("path", metavar="DIR", type=user_path, help="a run's folder or a sweep's")
    parser.add_argument("--metric", help="for the comparison and the curves; by default the game's headline")
    parser.add_argument("--curves", metavar="FILE", type=user_path, help="also draw the curves, as .svg, .pdf or .png")
    parser.add_argument("--axis", choices=COSTS, default="round", help="what they are drawn against")
    report(**vars(parser.parse_args(arguments)))
