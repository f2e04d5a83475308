"""Run folders that a release wrote stay whole. `released/record.py` made them."""

import json
import runpy
import tarfile

import pytest
import yaml
from helpers import ROOT, assert_rows_as_released, files_in, launch, runs_in

import selfplay
from selfplay.commands.export import export
from selfplay.commands.report import report
from selfplay.runs.folder import RunFolder

RELEASE = ROOT / "tests" / "released" / "804b094"
COMMANDS = runpy.run_path(ROOT / "tests/released/record.py")["RUNS"]
SINGLE = [name for name in COMMANDS if name != "sweep"]


@pytest.fixture
def released(tmp_path):
    with tarfile.open(RELEASE / "runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def assert_continued_as_the_release_did(run, released):
    expected = RunFolder(released / "continued" / run.path.relative_to(released)).metrics
    assert (run.info()["status"], run.info()["rounds_done"]) == ("finished", 3)
    assert_rows_as_released(run.metrics, expected)


def edit_config(path, edit):
    config = RunFolder(path).config()
    edit(config)
    (path / "config.yaml").write_text(yaml.safe_dump(config))


def test_the_fixtures_are_small():
    assert sum(file.stat().st_size for file in RELEASE.parent.rglob("*.*")) < 2_000_000


@pytest.mark.slow
@pytest.mark.parametrize("name", SINGLE)
def test_the_original_command_continues_a_released_run(released, name):
    run = selfplay.train(*COMMANDS[name], "rounds=3", f"run_dir={released / name}")
    assert_continued_as_the_release_did(run, released)


@pytest.mark.slow
@pytest.mark.parametrize("name", SINGLE)
def test_a_released_run_that_lacks_keys_continues_from_its_folder_alone_and_opens(released, name):
    def forget(config):
        del config["algorithm"]["clip"], config["sampling"], config["remote"], config["env"]["reword"]
        del config["model"]["revision"], config["evaluation"]["sampling"], config["policies"]

    edit_config(released / name, forget)
    assert_opens(RunFolder(released / name), released)
    assert_continued_as_the_release_did(selfplay.train(f"run_dir={released / name}", "rounds=3"), released)


def assert_opens(run, scratch):
    """Evaluation repeats the run's own last figure, and the report and each export are written."""
    env = run.config()["env"]
    options = [f"env={env['name']}", *(f"env.{key}={env[key]}" for key in {"days", "trail"} & env.keys())]
    policy = min(folder.name for folder in (run.path / "adapters").iterdir())
    target = scratch / "opened" / run.path.name
    measured = selfplay.evaluate(*options, f"players.{policy}={run}@last", "games=4", f"run_dir={target / 'test'}")
    headline = [
        [row["mean"] for row in own.metrics if (row["policy"], row.get("metric")) == (policy, run.info()["headline"])]
        for own in (measured, run)
    ]
    assert headline[0][-1] == pytest.approx(headline[1][-1], abs=1e-4)
    report(run.path)
    assert run.info()["setting"] in (run.path / "report.html").read_text()
    export(f"{run.path}@1", target / "adapter", "adapter", policy)
    assert files_in(target / "adapter", "*.*").items() >= files_in(run.snapshot_folder(1) / policy, "*.*").items()
    export(str(run.path), target / "chats.jsonl", "episodes")
    assert json.loads((target / "chats.jsonl").read_text().splitlines()[0])["messages"][-1]["role"] == "assistant"
    if env["name"] != "alignment":  # which has one seat
        assert len(selfplay.cross_play(f"runs='{run.path}'", "games=1", "budget=2")) == 2


@pytest.mark.slow
def test_a_released_sweep_opens_and_continues_with_a_key_deleted(released):
    first, second = runs_in(released / "sweep")
    edit_config(first.path, lambda config: config["algorithm"].pop("clip"))
    report(released / "sweep")
    assert len(selfplay.load_runs(released / "sweep").runs["group"].unique()) == 1
    export(str(second.path), released / "merged", "merged")
    assert (released / "merged" / "model.safetensors").exists()
    result = launch("train", *COMMANDS["sweep"], "rounds=3", "hydra.sweep.dir=sweep", cwd=released)
    assert result.returncode == 0, result.stderr
    assert runs_in(released / "sweep") == [first, second]
    for run in (first, second):
        assert_continued_as_the_release_did(run, released)
