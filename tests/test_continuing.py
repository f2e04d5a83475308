"""A stored run goes on from its folder alone, whatever today's defaults are."""

import shutil

import pytest
from helpers import ROOT, SMOKE, assert_same_run, files_in, launch, smoke
from test_released_runs import COMMANDS, edit_config, released  # noqa: F401

import selfplay
from selfplay import SelfplayError
from selfplay.commands.compose import composition
from selfplay.games.recalltrace.game import RecallTrace

WORDS = ("env=recalltrace", "model=tabular", "algo=reinforce", "seed=3", "schedule.groups=3")


@pytest.fixture(scope="module")
def two_rounds(tmp_path_factory):
    return smoke(tmp_path_factory.mktemp("straight"), *WORDS, "rounds=2")


@pytest.fixture
def run(tmp_path):
    return smoke(tmp_path / "run", *WORDS)


@pytest.fixture
def retuned(tmp_path, monkeypatch):
    """Stands for a later release, whose presets have other values."""
    presets = shutil.copytree(composition.CONFIG_DIR, tmp_path / "conf")
    for name, old, new in [
        ("experiment/smoke", "group_size: 4", "group_size: 6"),
        ("tuning/recalltrace", "\nwhen:\n", "\nwhen:\n  algorithm=reinforce: {algorithm: {baseline_decay: 0.5}}\n"),
        ("env/recalltrace", "nodes: 10", "nodes: 12"),
        ("tuning/recalltrace", "1.5e-4", "2e-4"),
    ]:
        text = (presets / f"{name}.yaml").read_text()
        assert old in text
        (presets / f"{name}.yaml").write_text(text.replace(old, new))
    return lambda: monkeypatch.setattr(composition, "CONFIG_DIR", presets)


@pytest.mark.slow
def test_the_folder_alone_is_enough_on_the_command_line(run, two_rounds):
    result = launch("train", f"run_dir={run.path}", "rounds=2", "env.nodes=10")
    assert result.returncode == 0, result.stderr
    assert_same_run(run, two_rounds, "tabular.json")
    assert selfplay.train(f"run_dir={run.path}").config() == two_rounds.config() | {"run_dir": str(run.path)}


def test_the_original_command_continues_after_the_defaults_have_changed(run, two_rounds, retuned, caplog):
    retuned()
    assert_same_run(smoke(run.path, *WORDS, "rounds=2"), two_rounds, "tabular.json")
    assert "keeps its own settings" in caplog.text and "schedule.group_size" in caplog.text


@pytest.mark.slow
def test_a_run_that_did_not_record_its_experiment_is_matched_to_it(released, retuned):  # noqa: F811
    retuned()
    words = (*COMMANDS["table"], "rounds=3", f"run_dir={released / 'table'}")
    with pytest.raises(SelfplayError, match=r"(?s)different experiment.*schedule.phases"):
        selfplay.train(*words, "experiment=recalltrace_tabular")
    assert selfplay.train(*words).config()["schedule"]["group_size"] == 4


@pytest.mark.parametrize(
    ("word", "key"),
    [
        ("seed=4", "seed: was 3, now 4"),
        ("env.nodes=12", "env.nodes: was 10, now 12"),
        ("algo=grpo", "algorithm.name: was reinforce, now grpo"),
        ("model=tiny", "model.name: was tabular, now tiny"),
        ("league={bots:3}", "league.bots: was 1.0, now 3.0"),
        ("players.adversary=random", "players.adversary: was None, now random"),
        ("+policies.adversary.algorithm.kl=1", "policies.adversary.algorithm.kl: was None, now 1"),
        ("experiment=recalltrace_tabular", "schedule.steps: was 2, now 20"),
        ("algorithm.baseline_decay=0.5", "algorithm.baseline_decay: was 0.95, now 0.5"),
    ],
)
def test_a_real_difference_is_refused_by_its_key_even_if_the_run_lacks_that_key(run, word, key):
    edit_config(run.path, lambda config: config["algorithm"].pop("baseline_decay"))
    before = files_in(run.path, "*.*")
    with pytest.raises(SelfplayError, match=f"(?s)different experiment.*{key}"):
        selfplay.train(f"run_dir={run.path}", "rounds=2", word)
    assert files_in(run.path, "*.*") == before


def test_a_misspelt_key_is_still_caught(run):
    with pytest.raises(SelfplayError, match=r"unknown key 'node'. Did you mean 'nodes'"):
        selfplay.train(f"run_dir={run.path}", "env.node=10")


@pytest.mark.slow
def test_a_users_own_config_names_its_code_and_its_values(tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "own_game", tmp_path / "mine")
    words = ("env=nim", "--config-dir", ".")
    assert launch("evaluate", "games=2", "run_dir=run", *words, cwd=folder).returncode == 0
    assert launch("evaluate", "run_dir=run", *words, cwd=folder).returncode == 0
    preset = folder / "env" / "nim.yaml"
    preset.write_text(preset.read_text().replace("8", "9"))
    assert "env.most_stones: was 8, now 9" in launch("evaluate", "run_dir=run", *words, cwd=folder).stderr


def test_a_corrected_game_continues_with_a_warning_that_is_kept(run, monkeypatch, caplog):
    old = RecallTrace.version
    with monkeypatch.context() as patch:
        patch.setattr(RecallTrace, "version", old + 1)
        for rounds in (2, 3):
            info = selfplay.train(f"run_dir={run.path}", f"rounds={rounds}").info()
            assert (info["rounds_done"], len(info["warnings"])) == (rounds, 1)
    assert f"from version {old} to {old + 1} after round 1" in info["warnings"][0] in caplog.text
    with pytest.raises(SelfplayError, match="the game's version"):
        selfplay.train(f"run_dir={run.path}", "rounds=4")


def test_a_run_that_was_stopped_before_its_first_figure_starts_from_its_folder(run, two_rounds):
    for path in run.path.iterdir():
        if path.name not in ("run.json", "config.yaml"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert_same_run(selfplay.train(f"run_dir={run.path}", "rounds=2", SMOKE[-1]), two_rounds, "tabular.json")
