"""Held out means never shown, in a run and in every command that takes its weights."""

import json
import shutil
from random import Random

import pytest
from conversations import task, write_code, write_rows
from helpers import smoke

import selfplay
from selfplay import SelfplayError, make_game
from selfplay.commands.export import export
from selfplay.data.chats import read_chats
from selfplay.data.rows import SPLITS, load_rows
from selfplay.runs.splits import keep_splits

DEPOTS = [{"prompt": f"Code of depot {n}?", "answer": f"word{n}"} for n in range(80)]
PARAPHRASED = [{"prompt": f"Which code has depot {n}?", "answer": "a"} for n in range(80)]
SHORT = ("sampling.max_tokens=2", "warm_start.max_steps=0", "logged_episodes=100", "evaluation.games=100")


def homes(data, field="prompt"):
    found = {}
    for split in SPLITS:
        for row in data.rows(split):
            assert found.setdefault(row[field], split) == split
    return found


@pytest.mark.parametrize("seed", range(20))
def test_no_added_row_or_unread_column_moves_a_row(seed, tmp_path):
    rng = Random(seed)
    name, field, more = rng.choice(
        [("task", "prompt", {"answer": "1"}), ("duel", "request", {}), ("audit", "brand", {"product": "pan"})]
    )
    rows = [{field: f"Item {rng.random()}", **more} for _ in range(90)]
    before = homes(make_game(name, data=write_rows(tmp_path, rows[:60])).data, field)
    column = rng.choice(["ticket_id", "annotator", "Source", "difficulty"])
    edited = [row | {column: rng.choice([None, rng.random(), "x"])} for row in rows for _ in range(rng.randint(1, 3))]
    rng.shuffle(edited)
    after = homes(make_game(name, data=write_rows(tmp_path, edited)).data, field)
    assert after.items() >= before.items()
    assert set(before.values()) == set(SPLITS)


def test_a_prompt_has_one_split_in_any_case_spacing_or_layout_and_under_any_reward(tmp_path):
    plain = homes(task(tmp_path, rows=DEPOTS).data, "answer")
    assert plain == homes(load_rows(write_rows(tmp_path, DEPOTS)), "answer")
    assert plain == homes(task(tmp_path, {"name": "regex", "pattern": "x"}, DEPOTS).data, "answer")
    for change in (str.upper, lambda text: text.replace(" ", "  "), lambda text: [{"role": "user", "content": text}]):
        rows = [{"question": change(row["prompt"]), "answer": row["answer"]} for row in DEPOTS]
        assert homes(task(tmp_path, rows=rows).data, "answer") == plain


def test_rows_with_one_prompt_are_one_case_and_each_prompt_is_asked_first(tmp_path):
    game = task(tmp_path, rows=[row | {"ticket": n} for row in DEPOTS for n in range(3)])
    prompts = len({row["prompt"] for row in game.data.rows("test")})
    cases = [game.begin(deal, 0).case_id() for deal in game.held_out("test", 1000)]
    assert (len(cases), len(set(cases[:prompts])), len(set(cases))) == (3 * prompts, prompts, prompts)


def test_a_split_column_is_obeyed(tmp_path):
    marks = ["train"] * 50 + ["Test "] * 10 + ["dev"] * 10 + [None] * 9 + ["spare"]
    data = task(tmp_path, rows=[row | {"Split": mark} for row, mark in zip(DEPOTS, marks, strict=True)]).data
    assert [len(data.rows(split)) for split in SPLITS] == [59, 10, 10]
    assert {row["split"] for row in data.rows("test")} == {"Test "}
    assert "line 80: the split 'spare'" in data.set_aside[0]
    unrelated = task(tmp_path, rows=[row | {"split": "even"} for row in DEPOTS]).data
    assert homes(unrelated) == homes(task(tmp_path, rows=DEPOTS).data)


def test_rows_that_are_all_marked_test_are_evaluated_and_never_trained_on(tmp_path):
    chosen = "env=task", f"env.data={write_rows(tmp_path, [row | {'split': 'test'} for row in DEPOTS])}"
    assert selfplay.evaluate(*chosen, games=99, run_dir=tmp_path / "test", quiet=True).metrics[0]["games"] == 80
    with pytest.raises(SelfplayError, match="no rows in the split train"):
        smoke(tmp_path / "run", *chosen)


def test_a_model_is_evaluated_on_rows_that_are_all_marked_test(tmp_path):
    rows = write_rows(tmp_path, [row | {"split": "test"} for row in DEPOTS[:4]])
    model = "model=tiny", "players.assistant=base", "sampling.max_tokens=2"
    tested = selfplay.evaluate("env=task", f"env.data={rows}", *model, run_dir=tmp_path / "test", quiet=True)
    assert tested.metrics[0]["games"] == 4


def test_odd_rows_and_an_unlabelled_split_are_set_aside_before_play(tmp_path):
    odd = [{"prompt": "Why?"}, {"answer": "1"}, {"prompt": "word " * 210_000, "answer": "1"}, {"prompt": [{"role": 1}]}]
    unlabelled = [{"prompt": f"Hidden {n}", "split": "test"} for n in range(200)]
    data = task(tmp_path, rows=[*DEPOTS, *odd, *unlabelled]).data
    assert len(data.set_aside) == 204
    assert homes(data) == homes(task(tmp_path, rows=DEPOTS).data)


def test_generated_rows_are_split_by_their_prompt(tmp_path):
    source = "def score(seed):\n    return {'prompt': f'Say {seed % 200}', 'answer': seed % 200, 'seed': seed}"
    data, rng = make_game("task", data=write_code(tmp_path, source)).data, Random(0)
    tested = {row["prompt"] for row in data.held_out("test", 100)}
    assert len(tested) > 20 and tested.isdisjoint(data.draw(rng, "train")["prompt"] for _ in range(500))


def test_the_warm_start_leaves_out_chats_on_held_out_prompts(tmp_path):
    game = task(tmp_path, rows=DEPOTS)
    chats = read_chats(tmp_path / "rows.jsonl", held_out=game.holds_out)
    imitated = {chat.messages[0]["content"] for chat in [*chats.train, *chats.validation]}
    assert imitated == {row["prompt"] for row in game.data.rows("train")}


def depots_tested(run):
    asked = [episode["turns"][0]["messages"][-1]["content"] for episode in run.episodes("eval*")]
    return {row["prompt"] for row in DEPOTS if any(row["prompt"] in text for text in asked)}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept")
    run = smoke(folder / "run", "env=task", f"env.data={write_rows(folder, DEPOTS)}", *SHORT)
    return run, homes(task(folder, rows=DEPOTS).data)


@pytest.mark.slow
@pytest.mark.parametrize("edit", ["context", "split", "few", "reworded"])
def test_after_an_edit_no_command_tests_on_a_row_that_was_trained_on(edit, trained, tmp_path):
    run, before = trained
    tested = depots_tested(run)
    rows = {
        "context": [row | {"context": "A list of depots."} for row in DEPOTS],
        "split": [row | {"split": "test" if n % 2 else "train"} for n, row in enumerate(DEPOTS)],
        "reworded": [
            {"question": [{"role": "user", "content": f"Tell me: {row['prompt']} Think first."}], "answer": "a"}
            for row in DEPOTS
        ],
        "few": [row for n, row in enumerate(DEPOTS) if n < 5 or row["prompt"] in tested],
    }[edit]
    data = f"env.data={write_rows(tmp_path, rows)}"
    more = "logged_episodes=100", "games=100", "quiet=true"
    assert depots_tested(selfplay.evaluate(run, data, *more, run_dir=tmp_path / "test")) == tested
    seated = f"players.assistant={run.path / 'adapters' / 'assistant'}", "model=tiny", "sampling.max_tokens=2"
    assert depots_tested(selfplay.evaluate("env=task", data, *seated, *more, run_dir=tmp_path / "seated")) == tested
    branch = selfplay.train(run, data, "rounds=0", run_dir=tmp_path / "branch", quiet=True)
    assert depots_tested(branch) == tested
    assert depots_tested(selfplay.train(f"run_dir={branch.path}", "rounds=1", quiet=True)) == tested
    assert tested == {prompt for prompt, split in before.items() if split == "test"}


def test_testing_on_the_training_rows_alone_is_refused(trained, tmp_path):
    run, before = trained
    data = write_rows(tmp_path, [row for row in DEPOTS if before[row["prompt"]] == "train"])
    with pytest.raises(SelfplayError, match="has been trained on"):
        selfplay.evaluate(run, f"env.data={data}", run_dir=tmp_path / "test")


def test_a_file_whose_prompts_were_rewritten_is_refused(tmp_path):
    record = task(tmp_path, rows=DEPOTS).split_record()
    game = task(tmp_path, rows=PARAPHRASED)
    with pytest.raises(SelfplayError, match="have been rewritten"):
        game.keep_splits([record])


def test_a_rewritten_file_is_refused_from_any_working_folder(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    write_rows(project, DEPOTS)
    monkeypatch.chdir(project)
    smoke("run", "env=task", "env.data=rows.jsonl", *SHORT, "rounds=0", "evaluation.games=2")
    write_rows(project, PARAPHRASED)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SelfplayError, match="have been rewritten"):
        selfplay.evaluate("project/run", run_dir=tmp_path / "test")
    project.rename("moved")
    with pytest.raises(SelfplayError, match="have been rewritten"):
        selfplay.evaluate("moved/run", "env.data=moved/rows.jsonl", run_dir=tmp_path / "test")


def test_an_exported_adapter_is_not_tested_on_its_training_rows(trained, tmp_path):
    export(str(trained[0].path), tmp_path / "adapter", "adapter")
    data = write_rows(tmp_path, [row | {"context": "A list of depots."} for row in DEPOTS])
    seated = f"players.assistant={tmp_path / 'adapter'}", "model=tiny", "sampling.max_tokens=2", "logged_episodes=100"
    run = selfplay.evaluate("env=task", f"env.data={data}", *seated, games=100, run_dir=tmp_path / "test", quiet=True)
    assert depots_tested(run) == depots_tested(trained[0])
    assert "rows.jsonl" not in (tmp_path / "adapter" / "split.json").read_text()


def test_an_adapter_in_a_checkpoint_brings_its_runs_split(trained, tmp_path):
    game = task(tmp_path, rows=[row | {"context": "A list of depots."} for row in DEPOTS])
    keep_splits(game, [max(trained[0].path.glob("checkpoints/*/policies/assistant"))])
    assert homes(game.data) == trained[1]


def test_the_mutation_game_holds_out_no_edited_task_that_a_run_trained_on(tmp_path):
    def game(rows):
        return make_game("mutation", tasks=write_rows(tmp_path, rows), question="prompt")

    def answers(played, *splits):
        return {task.answer for split in splits for task in played.file_tasks[split]}

    first = game(DEPOTS)
    small = *SHORT, "env.attempts=1", "rounds=0", "evaluation.games=1"
    run = smoke(tmp_path / "run", "env=mutation", f"env.tasks={first.options.tasks}", "env.question=prompt", *small)
    unedited, edited = game(DEPOTS), game([row | {"context": "A list of depots."} for row in DEPOTS])
    assert answers(edited, "test") & answers(first, "train")
    for later in (unedited, edited):
        keep_splits(later, [run.path])
        assert answers(later, "test") and not answers(later, "validation", "test") & answers(first, "train")
    assert unedited.file_tasks == first.file_tasks
    with pytest.raises(SelfplayError, match="have been rewritten"):
        keep_splits(game(PARAPHRASED), [run.path])


def test_a_damaged_record_is_named(trained, tmp_path):
    shutil.copytree(trained[0].path, tmp_path / "run")
    (tmp_path / "run" / "split.json").write_text(json.dumps({"own": {"train": 1}, "inherited": []}))
    with pytest.raises(SelfplayError, match=r"split.json is damaged"):
        selfplay.evaluate(tmp_path / "run", run_dir=tmp_path / "test")
