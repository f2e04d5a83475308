"""Runs from before rows were split by their prompt and files had places. `released/record.py` made them."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from helpers import ROOT, assert_rows_as_released, files_in
from test_released_runs import assert_continued_as_the_release_did

import selfplay
from selfplay import SelfplayError, make_game
from selfplay.commands.export import export
from selfplay.commands.report import report
from selfplay.runs.folder import RunFolder


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    for file in (ROOT / "tests" / "released" / "00ea687").glob("*.tar.xz"):
        with tarfile.open(file) as archive:
            archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def add_columns(*names):
    header, *lines = Path("tickets.csv").read_text().splitlines()
    rows = [",".join([header, *names]), *(line + ",x" * len(names) for line in lines)]
    Path("tickets.csv").write_text("\n".join(rows))


def test_a_run_continues_under_its_own_split_as_the_release_would_have():
    run = selfplay.train("run_dir=task", "rounds=3", quiet=True)
    ours = [row for row in run.metrics if row.get("metric") != "cut_rate"]
    assert_rows_as_released(ours, RunFolder(Path("continued/task")).metrics)
    assert run.config()["env"]["reward_concurrency"] is None


@pytest.mark.parametrize("name", ["lookahead", "branch"])
def test_a_run_continues_as_the_release_would_have_without_the_other(name):
    shutil.rmtree("branch" if name == "lookahead" else "lookahead")
    assert_continued_as_the_release_did(selfplay.train(f"run_dir={name}", "rounds=3", quiet=True), Path())


@pytest.mark.parametrize("name", ["task", "judged", "lookahead", "branch"])
def test_a_run_opens_whole_from_another_folder(name, tmp_path, monkeypatch):
    run = RunFolder(tmp_path / name)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    Path("tickets.csv").write_text("prompt,answer\nAnother file?,yes\n")
    report(run.path)
    assert run.info()["setting"] in (run.path / "report.html").read_text()
    policy = run.learners()[0]
    export(f"{run}@2", Path("adapter"), "adapter", policy)
    assert files_in("adapter") == files_in(run.snapshot_folder(2) / policy)
    export(str(run), Path("merged"), "merged", policy)
    export(str(run), Path("chats.jsonl"), "episodes")
    assert json.loads(Path("chats.jsonl").read_text().splitlines()[0])["messages"][-1]["role"] == "assistant"
    measured = selfplay.evaluate(f"{run}@2", games=run.config()["evaluation"]["games"], quiet=True)
    ours, theirs = (
        [row for row in own.metrics if (row["policy"], row.get("metric")) == (policy, run.info()["headline"])][-1]
        for own in (measured, run)
    )
    assert ours["setting"] == theirs["setting"]
    if name in ("lookahead", "branch"):  # a game on rows now tests each prompt once, and grades otherwise
        assert ours["mean"] == pytest.approx(theirs["mean"], abs=1e-4)


@pytest.mark.slow
def test_a_run_whose_judge_would_now_be_refused_continues():
    run = selfplay.train("run_dir=judged", "rounds=3", quiet=True)
    assert (run.status(), run.info()["rounds_done"]) == ("finished", 3)
    assert {own["case"] for own in run.records("round-0003")} == {own["case"] for own in run.records("start")}


def test_that_judge_is_refused_wherever_it_is_not_the_runs_own():
    with pytest.raises(SelfplayError, match="known verdicts wrong"):
        selfplay.evaluate(Path("judged"), "players.judge=hf:tiny")


def test_a_run_does_not_continue_on_edited_rows():
    add_columns("source")
    with pytest.raises(SelfplayError, match="different experiment"):
        selfplay.train("run_dir=task", "rounds=3")


@pytest.mark.parametrize("columns", [(), ("source",)])
def test_evaluation_asks_no_prompt_that_the_run_trained_on(columns):
    trained = {row["prompt"] for row in make_game("task", data="tickets.csv", split_by="row").data.rows("train")}
    add_columns(*columns)
    run = selfplay.evaluate(Path("task"), "logged_episodes=100", games=100, quiet=True)
    asked = {episode["turns"][0]["messages"][-1]["content"] for episode in run.episodes()}
    assert asked and asked.isdisjoint(trained)


def test_rows_that_can_no_longer_be_told_apart_are_refused():
    add_columns("source", "licence")
    with pytest.raises(SelfplayError, match="has other columns"):
        selfplay.evaluate(Path("task"))
