"""Leaves unfinished runs out of a comparison, since they would bias their group's mean."""

import os
from pathlib import Path

from selfplay.results.comparison.selection import Group, Selection, select
from selfplay.results.jobs import job_of, jobs_of
from selfplay.runs.folder import run_and_snapshot
from selfplay.runs.sweeps import planned_jobs
from selfplay.support.errors import SelfplayError


def finished_groups(selection: Selection) -> tuple[list[Group], list[str]]:
    """Return the groups, and a note on each run that is left out. A run that is named alone is taken as it stands."""
    groups = select(selection)
    path = run_and_snapshot(os.fspath(selection))[0] if isinstance(selection, str | os.PathLike) else None
    runs = [stage.run for group in groups for stage in group.stages]
    if [run.path for run in runs] == [path]:
        status = runs[0].status()
        return groups, [] if status == "finished" else [f"{path} has not finished: it is {status}."]

    unfinished = {run.path: job_of(run) for run in runs if run.status() != "finished"}
    sweep = Path(str(path).partition(":")[0])
    if path and path.is_dir():
        unfinished |= {path / job.name: job for job in jobs_of(path, planned_jobs(path)) if job.status != "finished"}
    elif path and sweep.is_dir():  # a job that never began may be of this group
        jobs = jobs_of(sweep, planned_jobs(sweep))
        unfinished |= {sweep / job.name: job for job in jobs if not (sweep / job.name / "config.yaml").exists()}
    notes = [job._replace(name=str(folder)).left_out for folder, job in sorted(unfinished.items())]
    kept = [group._replace(stages=[s for s in group.stages if s.run.path not in unfinished]) for group in groups]
    if not any(group.stages for group in kept):
        raise SelfplayError("\n".join([f"{path or groups[0].name} has no finished run to compare.", *notes]))
    return [group for group in kept if group.stages], notes
