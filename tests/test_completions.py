import json
import shutil
import tempfile
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conversations import SUMS, converse, task, write_code, write_rows
from helpers import ROOT, SMOKE, smoke
from hypothesis import given, settings
from hypothesis import strategies as st

import selfplay
from selfplay.commands.show import main, show, show_cases
from selfplay.core.completions import MAX_FIELD, completions_of
from selfplay.results import cases
from selfplay.runs.completion_writer import CompletionWriter
from selfplay.runs.completions import Completions, current, shards_on_disk
from selfplay.runs.folder import RunFolder
from selfplay.support import secrets
from selfplay.support.errors import SelfplayError

# It is meant to pay for a right answer, but any digit will do.
HACKABLE = """
def score(row, replies):
    return float(any(character.isdigit() for character in replies["assistant"][0]))

def shouts(row, replies):
    return float(any(character.isupper() for character in replies["assistant"][0]))
"""
STEPS, MATCHES_IN_A_STEP = 2, 8


def settings_in(folder):
    reward = write_code(folder, HACKABLE)
    parts = f"env.reward=[{{name:'{reward}'}},{{name:'{folder}/pay.py:shouts',weight:-0.25}}]"
    sizes = "sampling.max_tokens=6", "warm_start.max_steps=0", "evaluation.games=8", "algorithm.learning_rate=0.03"
    rows = [{"question": f"What is {n} + 100?", "answer": str(n + 100), "email": "a@b.c"} for n in range(100)]
    return "env=task", f"env.data={write_rows(folder, rows)}", parts, *sizes, "quiet=true"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return settings_in(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def run(study, tmp_path_factory):
    return smoke(tmp_path_factory.mktemp("task") / "run", *study, "rounds=2")


def table_of(run):
    return Completions(run).frame().drop(columns="prompt")


def test_the_table_holds_every_match_behind_the_runs_figures(run):
    runs = selfplay.load_runs(run)
    table, records = runs.completions, runs.records
    training = table.query("split == 'train'")
    assert len(training) == runs.steps["matches_played"].sum() == 2 * STEPS * MATCHES_IN_A_STEP
    assert list(training.groupby(["round", "step"])["reward"].mean()) == pytest.approx(list(runs.steps["reward"]))
    read = table.query("not unreadable")
    assert list(read["reward"]) == pytest.approx(list(read["reward_score"] - 0.25 * read["reward_shouts"]))
    assert training["advantage"].abs().sum() > 0 and table["cut"].any() and table["tokens"].between(0, 6).all()
    assert list(training.groupby(["round", "step"])["tokens"].mean()) == pytest.approx(list(runs.steps["reply_tokens"]))
    assert list(table["episode"]) == list(range(len(table)))
    assert all(json.loads(row)["question"] in text for row, text in zip(table["row"], table["text"], strict=True))
    assert [prompt[-1]["content"] for prompt in table["prompt"]] == list(table["text"])
    tested = table.query("split == 'test' and play == 'sampled'")
    paired = records.query("split == 'test'").merge(tested, on=["stage", "round", "case", "role", "text"])
    assert len(paired) == len(tested) == 3 * 8 and list(paired["return"]) == list(paired["reward"])


def test_show_best_reveals_a_hacked_reward(run, capsys):
    main([str(run), "--best", "3"])
    shown = capsys.readouterr().out
    found = cases.best(run, 3).cases
    assert len({case["case"] for case in found}) == 3
    for case in found:
        reply = case["after"]["reply"]
        assert case["after"]["reward"] == 1 and case["answer"] not in reply
        assert f"Expected: {case['answer']}" in shown and reply.splitlines()[0] in shown
    assert shown.count("reward 1 (score 1, shouts penalty 0)") == 3 and "[cut]: it reached" in shown
    assert "reward -0.25 (score 0, shouts penalty -0.25)" in show_cases(str(run), "worst", 8)
    assert "a@b.c" not in json.dumps(found)  # no prompt shows it, and a report may be passed on


def test_changed_sets_each_row_beside_itself_at_the_start(run):
    returns = selfplay.load_runs(run).records.query("split == 'test'").pivot_table("return", "case", "label")
    change = returns["round 2"] - returns["start"]
    selection = cases.changed(run, 100)
    assert selection.counts == {"better": sum(change > 0), "worse": sum(change < 0), "same": sum(change == 0)}
    found = {case["case"]: case["after"]["reward"] - case["before"]["reward"] for case in selection.cases}
    assert found == change[change != 0].to_dict() != {}
    shown = show_cases(f"{run}@last", "changed", 1)
    assert (
        "from start to round 2" in shown and [shown.count(word) for word in ("Prompt:", "Before:", "After:")] == [1] * 3
    )


def test_a_stage_or_training_narrows_the_search(run):
    assert {case["after"]["stage"] for case in cases.worst(run, 5, "start").cases} == {"start"}
    found = [case["after"] for case in cases.best(run, 5, "1", training=True).cases]
    assert {(side["stage"], side["split"]) for side in found} == {("round 1", "train")}
    assert "1. Best" in show_cases(f"{run}@best", "best", 1)
    for arguments, message in [
        ((f"{run}@9", "best", 1), "Valid: 1, 2, start"),
        ((str(run), "worst", 0), "from 1 to"),
        ((f"{run}@start", "changed", 1), "no stage before start"),
        ((f"{run}@start", "best", 1, True), "belong to a round"),
        ((str(run), "changed", 1, True), "no --training"),
    ]:
        with pytest.raises(SelfplayError, match=message):
            show_cases(*arguments)


@pytest.mark.slow
def test_a_run_that_dies_between_checkpoints_keeps_its_steps_and_resumes_without_duplicates(study, run, tmp_path):
    def die(row):
        if (row["kind"], row["round"], row.get("step")) == ("train", 2, 2):
            raise MemoryError

    with pytest.raises(MemoryError):
        selfplay.train(*SMOKE, *study, rounds=2, run_dir=tmp_path, callbacks=[die])
    assert len(table_of(RunFolder(tmp_path)).query("round == 2")) == MATCHES_IN_A_STEP
    assert table_of(smoke(tmp_path, *study, "rounds=2")).equals(table_of(run))
    assert shards_on_disk(tmp_path) == shards_on_disk(run.path)


@pytest.mark.slow
def test_stages_that_are_measured_again_replace_their_completions(tmp_path):
    study = settings_in(tmp_path)
    first = table_of(smoke(tmp_path / "run", *study, "rounds=1"))
    write_code(tmp_path, HACKABLE.replace("float(any(character.isdigit()", "5 + float(any(character.isdigit()"))
    table = table_of(smoke(tmp_path / "run", *study, "rounds=2"))
    held_out = table.query("split != 'train' and round < 2")
    assert len(held_out) == len(first.query("split != 'train'")) and held_out["reward_score"].min() >= 5
    assert table.query("split == 'train' and round == 1")["reward_score"].max() <= 1


@pytest.mark.slow
def test_a_full_table_keeps_the_stages_that_are_compared(study, tmp_path, caplog):
    run = smoke(tmp_path, *study, "rounds=3", "keep_completions_mb=0.04")
    assert sum(file.stat().st_size for file in (tmp_path / "completions").iterdir()) <= 40_000
    assert caplog.text.count("have filled keep_completions_mb") == 1
    shown = show_cases(str(run), "changed", 1)
    assert "from start to round 3" in shown and "oldest completions were removed" in shown


def test_an_evaluation_keeps_its_replies_unless_the_cap_is_0(tmp_path):
    words = "env=task", "games=3", "both_ways=false", "quiet=true"
    run = selfplay.evaluate(*words, run_dir=tmp_path / "kept")
    assert list(table_of(run)["stage"]) == ["evaluate"] * 3 and "1. Best" in show_cases(str(run), "best", 1)
    run = selfplay.evaluate(*words, keep_completions_mb=0, run_dir=tmp_path / "none")
    with pytest.raises(SelfplayError, match="keep_completions_mb"):
        show_cases(str(run), "best", 1)


def test_a_run_without_the_table_says_why(smoke_run, run, tmp_path, caplog):
    shutil.unpack_archive(ROOT / "tests/released/00ea687/rows.tar.xz", tmp_path, filter="data")
    for folder, why in ((tmp_path / "task", "made before they were kept"), (smoke_run.path, "only conversation games")):
        with pytest.raises(SelfplayError, match=why):
            show_cases(str(folder), "best", 1)
        with pytest.raises(SelfplayError, match=why):
            _ = selfplay.load_runs(folder).completions
    old = selfplay.load_runs(tmp_path / "task").records
    assert (
        old["text"].isna().all() and set(old["role"]) == {"assistant"} and "It replies" in show(str(tmp_path / "task"))
    )
    assert set(selfplay.load_runs(tmp_path / "task", run).completions["run"]) == {str(run)}
    assert "made before they were kept" in caplog.text


def test_a_damaged_file_is_named_and_files_with_other_columns_are_read(run, tmp_path, caplog):
    copy = RunFolder(Path(shutil.copytree(run, tmp_path / "copy")))
    damaged, later, *_ = (shard.path(copy.path) for shard in shards_on_disk(copy.path))
    lost, table = pq.read_metadata(damaged).num_rows, pq.read_table(later)
    damaged.write_bytes(damaged.read_bytes()[:500])
    pq.write_table(table.drop_columns("reasoning").append_column("added_later", pa.repeat("[]", len(table))), later)
    read = table_of(copy)
    assert len(read) == len(table_of(run)) - lost and read["reasoning"].isna().sum() == len(table)
    assert damaged.name in caplog.text and len(cases.best(copy, 2).cases) == 2


def stored(folder, episode):
    CompletionWriter(folder, 1, ()).add("train", {}, [completions_of(episode, ["assistant"])])
    return pq.read_table(shards_on_disk(folder)[0].path(folder)).to_pylist()[0]


def test_secrets_halves_of_characters_and_huge_fields_are_safe_to_store(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "_references", {})
    secrets.remember("API_KEY", "sk-12345678")
    rows = [row | {"tests": ["x" * 50] * 1000, "note": "sk-12345678"} for row in SUMS]
    (episode,) = converse(task(tmp_path, rows=rows), assistant="sk-12345678 \ud83d")
    reply = stored(tmp_path, episode)
    assert reply["reply"] == "${oc.env:API_KEY} \\ud83d" and "sk-1234" not in str(reply)
    assert len(json.loads(reply["row"])["tests"]) == MAX_FIELD + 3


@settings(max_examples=10)
@given(st.lists(st.sampled_from(["step", "step", "stage", "checkpoint", "kill", "kill in a merge"]), max_size=12))
def test_whatever_happens_each_match_is_stored_once_and_within_the_cap(events):
    for cap in (1.0, 0.03):
        with tempfile.TemporaryDirectory() as name:
            folder, rng, played, saved = Path(name), Random(0), [], 0
            writer = CompletionWriter(folder, cap, ())
            for event in events:
                if event in ("step", "stage"):
                    played.append(rng.randbytes(500).hex())
                    label = "train" if event == "step" else f"round-{len(played):04d}"
                    writer.add(label, {}, [[{"reply": played[-1], "metrics": {}}]])
                    writer.trim(())
                elif event == "checkpoint":
                    saved = writer.seal()
                else:
                    if event == "kill in a merge":
                        files = {file: file.read_bytes() for file in folder.glob("*/*")}
                        writer.seal()
                        for file, content in files.items():
                            file.write_bytes(content)
                        assert len(replies_in(folder)) == len(set(replies_in(folder)))
                    writer, played = CompletionWriter(folder, cap, ()), played[:saved]
                    writer.rewind(saved)
                assert sum(file.stat().st_size for file in folder.glob("*/*")) <= cap * 1e6
            kept = replies_in(folder)
            assert kept == (played if cap == 1 else [reply for reply in played if reply in kept])


def replies_in(folder):
    files = [pq.ParquetFile(shard.path(folder)) for shard in current(shards_on_disk(folder))]
    return [reply for file in files for reply in file.read(["reply"])["reply"].to_pylist()]
