"""Lists a sweep's jobs with their status and result, including those that never began."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from selfplay.results.verdict import verdict_of
from selfplay.runs.folder import RunFolder
from selfplay.runs.sweeps import planned_jobs
from selfplay.support.errors import SelfplayError


class Job(NamedTuple):
    name: str
    status: str
    result: str
    """The job's headline metrics, and its error if it had one."""
    has_figures: bool = False
    link: str = ""
    """The job's report, relative to the sweep's folder."""

    @property
    def left_out(self) -> str:
        """Say why a job that has not finished is in no comparison."""
        return " ".join(f"{self.name} is left out, since it has not finished: {self.status}. {self.result}".split())


def jobs_of(sweep: Path) -> list[Job]:
    jobs = {name: Job(name, "not started", "") for name in planned_jobs(sweep)}
    jobs |= {file.parent.name: job_of(RunFolder(file.parent)) for file in sweep.glob("*/run.json")}
    return sorted(jobs.values())


def short_names(jobs: Sequence[Job]) -> list[str]:
    """Leave out of each name the overrides that every job has."""
    overrides = [job.name.split(",") for job in jobs]
    shared = {word for words in overrides[:1] for word in words if all(word in others for others in overrides)}
    return [" ".join(word for word in words if word not in shared) or ",".join(words) for words in overrides]


def job_of(run: RunFolder) -> Job:
    name = run.path.name
    link = f"./{quote(name)}/report.html" if (run.path / "report.html").is_file() else ""
    try:
        figures = verdict_of(run).brief if run.has_begun else ""
        return Job(name, run.status(), ". ".join(filter(None, (figures, run.info().get("error")))), bool(figures), link)
    except SelfplayError as error:
        return Job(name, "damaged", str(error), link=link)
