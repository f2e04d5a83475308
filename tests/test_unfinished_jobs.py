"""A sweep compares the jobs that have finished, and lists every other one."""

import csv
import json
import shutil

import pytest
from helpers import SMOKE, launch, smoke

import selfplay
from selfplay import SelfplayError
from selfplay.commands.report import report
from selfplay.runs.sweeps import planned_jobs
from selfplay.runs.writer import note_failure


def end_as(job, status):
    """Leave the job as if it had got no further than its first evaluation."""
    (job / "run.json").write_text(json.dumps(json.loads((job / "run.json").read_text()) | {"status": status}))
    rows = [line for line in (job / "metrics.jsonl").read_text().splitlines() if json.loads(line)["stage"] == "start"]
    (job / "metrics.jsonl").write_text("\n".join(rows) + "\n")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    for algorithm in ("grpo", "rloo"):
        for seed in range(3):
            smoke(folder / f"{algorithm}{seed}", "env=kuhn", "model=lookup", f"algo={algorithm}", f"seed={seed}")
    return folder


@pytest.fixture
def sweep(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "sweep")


def test_an_unfinished_job_is_listed_and_changes_no_figure(sweep, tmp_path, capsys):
    without = shutil.copytree(sweep, tmp_path / "without", ignore=shutil.ignore_patterns("rloo2"))
    end_as(sweep / "rloo2", "running")
    (sweep / "rloo3").mkdir()
    note_failure(sweep / "rloo3", "train", SelfplayError("no such model"))
    (expected,) = selfplay.compare(without)
    by_group = [f"{sweep}:algorithm.name={name}" for name in ("grpo", "rloo")]
    for way in ([sweep], by_group, [f"{sweep}/grpo*", f"{sweep}/rloo*"]):
        (found,) = selfplay.compare(*way)
        assert found[2:-1] == expected[2:-1] and found.seeds == (3, 2)
        assert any("rloo2 is left out, since it has not finished: killed" in note for note in found.notes)
        assert "*" in str(way) or any("rloo3" in note and "no such model" in note for note in found.notes)
    report(without)
    capsys.readouterr()
    report(sweep)
    assert (sweep / "summary.csv").read_text() == (without / "summary.csv").read_text()
    printed = capsys.readouterr().out
    assert (printed.count("rloo2 is left out"), printed.count("rloo3 is left out")) == (1, 1)


def test_a_run_that_is_named_alone_is_compared_as_it_stands_and_a_group_needs_a_finished_one(sweep, capsys):
    for job in sweep.iterdir():
        end_as(job, "interrupted")
    (found,) = selfplay.compare(f"{sweep}/grpo0@start", f"{sweep}/rloo0@start")
    assert "has not finished" in found.notes[0]
    with pytest.raises(SelfplayError, match="no finished run"):
        selfplay.compare(sweep)
    report(sweep)
    assert "No job has finished" in capsys.readouterr().out
    assert not list(csv.DictReader((sweep / "summary.csv").open()))


@pytest.mark.slow
def test_a_job_that_never_got_a_folder_is_listed(tmp_path, capsys):
    grid = ["env=kuhn", "model=lookup", "seed=range(3)", "+env.prompts.player='Be bold.'", "algorithm.kl=1e-2"]
    assert launch("train", "-m", *SMOKE[1:], *grid, f"hydra.sweep.dir={tmp_path}").returncode == 0
    jobs = sorted(file.parent for file in tmp_path.glob("*/run.json"))
    assert sorted(planned_jobs(tmp_path)) == [job.name for job in jobs]
    shutil.rmtree(jobs[0])
    report(tmp_path)
    assert f"{jobs[0].name} is left out, since it has not finished: not started" in capsys.readouterr().out
