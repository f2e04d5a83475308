"""A run finds its own base model and files from any working folder, and takes no others for them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import assert_same_run, files_in, smoke, without_timings
from safetensors.torch import load_file

import selfplay
from selfplay import SelfplayError
from selfplay.commands.export import export
from selfplay.lm.tiny import tiny_model, tiny_tokenizer
from selfplay.runs.fingerprints import fingerprint_of
from selfplay.runs.folder import RunFolder

REWARD = "def pay(row, replies):\n    return len(replies['assistant'][-1]) % {}\n"
TASK = ("env=task", "env.data=rows.jsonl", "env.reward=pay.py:pay", "model.name=base", "warm_start.max_steps=0")
TASK += ("sampling.max_tokens=3", "schedule.steps=1", "quiet=true")
TABLE = ("env=recalltrace", "model=tabular", "algo=reinforce", "quiet=true")


def make_project(folder, kind):
    """Two kinds of project have files of the same names."""
    tiny_model(initializer_range=0.1 * kind).save_pretrained(folder / "base")
    tiny_tokenizer().save_pretrained(folder / "base")
    rows = (json.dumps({"prompt": f"{kind} times {number}?", "answer": kind * number}) for number in range(40))
    (folder / "rows.jsonl").write_text("\n".join(rows))
    (folder / "pay.py").write_text(REWARD.format(kind + 1))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("projects")
    make_project(folder / "own", 1)
    make_project(folder / "other", 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder / "own")
        smoke("run", *TASK)
        smoke("unbroken", *TASK, "rounds=2")
    # Each test's copy must not find the originals.
    return folder.rename(folder.with_name(f"{folder.name}-moved"))


@pytest.fixture
def own(trained, tmp_path, monkeypatch):
    """The project of a run, which has moved as a whole, as seen from another project."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path / "other")
    return tmp_path / "own"


def head_of(folder):
    return load_file(Path(folder) / "model.safetensors")["lm_head.weight"]


def test_a_run_continues_from_another_project_as_from_its_own(own, monkeypatch, caplog):
    with pytest.raises(SelfplayError, match=rf"\+\+env.reward=.?{own}/pay.py:pay"):
        selfplay.train(run_dir="../own/run", rounds=2)
    run = selfplay.train("env.reward=../own/pay.py:pay", run_dir="../own/run", rounds=2)
    assert without_timings(run.metrics) == without_timings(RunFolder(own / "unbroken").metrics)
    assert files_in(run.path / "adapters") == files_in(own / "unbroken" / "adapters")
    assert (run.config()["model"]["name"], list(run.info()["code"])) == ("base", ["pay.py"])
    monkeypatch.chdir(own)
    assert smoke("run", *TASK, "rounds=2").status() == "finished"
    assert "presets" not in caplog.text and "was changed" not in caplog.text


@pytest.mark.parametrize("word", ["model.name=base", "env.data=rows.jsonl", "env.reward=pay.py:pay"])
def test_another_file_of_the_same_name_is_refused(own, word):
    words = {"env.reward": "env.reward=../own/pay.py:pay", word.partition("=")[0]: word}
    with pytest.raises(SelfplayError, match=f"(?s)different experiment.*{word.partition('=')[0]}: was {own}"):
        selfplay.train(*words.values(), run_dir="../own/run", rounds=2)


def test_an_edited_reward_is_still_the_runs_own_and_is_noticed(own):
    (own / "pay.py").write_text(REWARD.format(5))
    run = selfplay.train("env.reward=../own/pay.py:pay", run_dir="../own/run")
    assert "pay.py was changed" in run.info()["warnings"][0]


def test_exports_evaluations_and_branches_take_the_runs_own_base(own):
    export("../own/run", Path("merged"), "merged")
    assert torch.equal(head_of("merged"), head_of(own / "base"))
    export("../own/run", Path("adapter"), "adapter")
    assert json.loads(Path("adapter/adapter_config.json").read_text())["base_model_name_or_path"] == str(own / "base")
    for command, size in ((selfplay.evaluate, "games=2"), (selfplay.train, "rounds=0")):
        made = command(own / "run", "env.reward=../own/pay.py:pay", size, quiet=True, threads=1)
        assert made.info()["setting"] == RunFolder(own / "run").info()["setting"]
        assert made.config()["model"]["name"] == str(own / "base")


def test_a_run_that_has_moved_alone_goes_by_fingerprints(own):
    selfplay.train("env.reward=../own/pay.py:pay", run_dir="../own/run")
    shutil.move(own / "run", "run")
    export("run", Path("merged"), "merged")
    assert torch.equal(head_of("merged"), head_of(own / "base"))


def test_a_base_that_was_overwritten_is_refused_until_the_right_one_is_named(own, monkeypatch):
    (own / "base").rename(own / "kept")
    shutil.copytree("base", own / "base")
    monkeypatch.chdir(own)
    for attempt in (
        lambda: export("run", Path("merged"), "merged"),
        lambda: selfplay.load_policy("run"),
        lambda: selfplay.load_policy("run", model={"name": "../other/base"}),
        lambda: smoke("run", *TASK, "rounds=2"),
        lambda: selfplay.train(Path("run"), "env.reward=pay.py:pay", run_dir="branch"),
    ):
        with pytest.raises(SelfplayError, match="holds other weights than the base model"):
            attempt()
    export("run", Path("merged"), "merged", base=Path("kept"))
    assert torch.equal(head_of("merged"), head_of("kept"))
    selfplay.load_policy("run", model={"name": "kept"})
    assert_same_run(smoke("run", *TASK, "model.name=kept", "rounds=2"), RunFolder(own / "unbroken"))


def test_a_run_that_recorded_no_places_is_seen_from_the_folder_that_it_began_in(own):
    info = RunFolder(own / "run").info()
    del info["places"]
    (own / "run" / "run.json").write_text(json.dumps(info))
    export("../own/run", Path("merged"), "merged")
    assert torch.equal(head_of("merged"), head_of(own / "base"))


def test_a_large_file_is_told_apart_by_any_matrix(tmp_path):
    content = bytearray(2**25)
    (file := tmp_path / "model.safetensors").write_bytes(content)
    before = fingerprint_of(tmp_path)
    (tmp_path / "README.md").write_text("This changes no weight.")
    assert fingerprint_of(tmp_path) == before
    content[20_000_000:20_040_000] = b"\1" * 40_000
    file.write_bytes(content)
    assert fingerprint_of(tmp_path) != before


@pytest.mark.slow
def test_a_seated_run_is_found_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    smoke("rival", *TABLE)
    words = (*TABLE, "players.adversary=rival@1", "evaluation.against=players")
    unbroken, _ = (smoke(tmp_path / f"run-{rounds}", *words, f"rounds={rounds}") for rounds in (2, 1))
    smoke("elsewhere/rival", *TABLE, "seed=1")
    monkeypatch.chdir("elsewhere")
    assert_same_run(selfplay.train(run_dir="../run-1", rounds=2), unbroken, "tabular.json")


@pytest.mark.slow
@pytest.mark.parametrize("words", [TABLE, ("env=kuhn", "quiet=true")])
def test_a_branch_records_its_start_and_outlives_its_parent(tmp_path, words):
    parent = smoke(tmp_path / "parent", *words)
    unbroken, branch = (selfplay.train(f"{parent}@1", rounds=n, run_dir=tmp_path / f"branch-{n}") for n in (2, 1))
    assert branch.info()["started_from"] == {name: str(parent.snapshot_folder(1) / name) for name in parent.learners()}
    shutil.rmtree(parent.path)
    weights = "tabular.json" if words is TABLE else "*.safetensors"
    assert_same_run(selfplay.train(run_dir=branch.path, rounds=2), unbroken, weights)
    again = selfplay.train(f"{branch}@2", rounds=0, run_dir=tmp_path / "again")
    assert files_in(again.path / "adapters", weights) == files_in(branch.path / "adapters", weights)


@pytest.mark.parametrize("words", [("seed=3",), ("env=recalltrace",), TABLE])
def test_a_part_of_the_first_command_is_no_sign_that_presets_have_changed(tmp_path, words, caplog):
    run = smoke(tmp_path, *TABLE, "seed=3", "schedule.groups=3")
    selfplay.train(*words, run_dir=run.path)
    assert "presets" not in caplog.text
