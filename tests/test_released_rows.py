"""Runs on a user's rows, from before rows were split by their prompt. `released/record.py` made them."""

import tarfile
from pathlib import Path

import pytest
from helpers import ROOT, assert_rows_as_released

import selfplay
from selfplay import SelfplayError, make_game
from selfplay.runs.folder import RunFolder


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests" / "released" / "00ea687" / "rows.tar.xz") as archive:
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


def test_a_run_whose_judge_would_now_be_refused_continues():
    run = selfplay.train("run_dir=judged", "rounds=3", quiet=True)
    assert (run.status(), run.info()["rounds_done"]) == ("finished", 3)
    assert {own["case"] for own in run.records("round-0003")} == {own["case"] for own in run.records("start")}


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
