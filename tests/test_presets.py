"""The built-in tunings and experiments: what they were measured with, what overrules them, and what outlives them."""

import shutil

import pytest
from helpers import assert_same_run

import selfplay
from selfplay.commands import list as listing
from selfplay.commands.compose import composition
from selfplay.commands.compose.composition import CONFIG_DIR, compose_config
from selfplay.core.plugins import load_plugin
from selfplay.games.duel import GAME
from selfplay.training.experiment import Experiment

PRESETS = sorted([*CONFIG_DIR.glob("tuning/*.yaml"), *CONFIG_DIR.glob("experiment/*.yaml")])


def game_of(file):
    if file.parent.name == "tuning":
        return load_plugin("selfplay.games", file.stem, "game")
    return selfplay.make_game(**compose_config("train", [f"experiment={file.stem}"])["env"])  # a view may have its own


@pytest.mark.parametrize("file", PRESETS, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_preset_was_measured_with_todays_game_or_says_that_it_was_not(file):
    found = listing.record(file)
    assert found, "add the line `# Measured with version N of the game.`, `# Not measured.` or `# Not run.`"
    assert listing.describe(file) != found[0][2:] or file.parent.name == "tuning", "the description comes first"
    if found["version"]:
        assert int(found["version"]) == game_of(file).version, "the game has changed: measure this again, or delete it"


def test_the_list_says_what_is_measured(capsys):
    listing.main([])
    lines = {words[0]: line for line in capsys.readouterr().out.splitlines() if (words := line.split())}
    assert lines["kuhn"].endswith("[measured]")
    assert lines["avalon_league"].endswith("[measured]")
    assert lines["mutation_random_edits"].endswith("[not measured]")
    assert lines["openenv"].endswith("[not measured]")
    assert lines["avalon_4b_8gpu"].endswith("[not run]")
    assert not lines["alternating"].endswith("]")


def phases(*words):
    experiment = Experiment.read(compose_config("train", words))
    return [(own.name, own.steps, experiment.groups(own), experiment.group_size(own)) for own in experiment.phases]


@pytest.mark.parametrize("game", ["duel", "audit"])
def test_the_experiment_of_a_games_name_is_its_default(game):
    default, named = (compose_config("train", [f"{group}={game}"]) for group in ("env", "experiment"))
    assert default["schedule"]["phases"]
    assert default | {"experiment": game, "run_dir": named["run_dir"]} == named


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("env=duel", [("mutator", 8, 4, 8), ("user", 8, 6, 2)]),
        ("env=duel schedule.steps=3", [("mutator", 3, 6, 2), ("user", 3, 6, 2)]),
        ("experiment=duel schedule.group_size=3", [("mutator", 8, 6, 3), ("user", 8, 6, 3)]),
        ("env=duel experiment=smoke", [("mutator", 2, 2, 4), ("user", 2, 2, 4)]),
        ("env=duel schedule.groups=2 schedule.phases=[{learners:[user],steps:5}]", [("user", 5, 2, 2)]),
        ("env=duel players.mutator=random", [("user", 8, 6, 2)]),
        ("env=duel schedule=shared", [("shared", 8, 6, 2)]),
        ("env=mindflayer schedule=shared", [("shared", 6, 48, 8)]),
        ("env=mutation schedule=shared", [("shared", 20, 8, 8)]),
        ("env=audit", [("adversary", 4, 4, 4), ("investigator", 16, 4, 8)]),
        ("env=audit players.adversary=script", [("investigator", 20, 8, 4)]),
        ("env=audit schedule=simultaneous", [("investigator+adversary", 20, 8, 4)]),
    ],
)
def test_a_tunings_phases_give_way_to_whatever_else_is_asked_for(words, expected):
    assert phases(*words.split()) == expected


def test_the_shops_settings_are_for_its_own_cases_and_yield_to_typed_ones():
    own = compose_config("train", ["env=duel", "env.data=attacks.csv"])
    assert (own["schedule"]["phases"], own["policies"], own["algorithm"]["learning_rate"]) == (None, {}, 1e-4)
    assert own["env"]["benign_share"] == GAME.options_type(data="attacks.csv").benign_share == 0.5
    typed = Experiment.read(compose_config("train", ["env=duel", "sampling.temperature=0.9"]))
    assert {policy.sampling.temperature for policy in typed.policies.values()} == {0.9}


def test_a_run_outlives_the_experiment_that_began_it(tmp_path, monkeypatch):
    presets = shutil.copytree(CONFIG_DIR, tmp_path / "conf")
    (presets / "experiment/gone.yaml").write_text(
        "# @package _global_\ndefaults: [smoke, override /env: kuhn, override /model: tiny, _self_]\n"
        "algorithm: {shuffle_rewards: true}\n"
    )
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(composition, "CONFIG_DIR", presets)
        run, whole = (
            selfplay.train("experiment=gone", "logger=none", rounds=rounds, run_dir=tmp_path / str(rounds))
            for rounds in (1, 2)
        )
    with pytest.raises(selfplay.SelfplayError, match="experiment 'gone'"):
        selfplay.train("experiment=gone", run_dir=run.path)
    assert_same_run(selfplay.train(run_dir=run.path, rounds=2), whole)
    assert selfplay.evaluate(run.path, games=2, run_dir=tmp_path / "test").config()["env"]["name"] == "kuhn"
    branch = compose_config("train", [f"from_run={run}", "schedule.steps=1"])
    assert (branch["algorithm"]["shuffle_rewards"], branch["schedule"]["groups"]) == (True, 2)


def test_a_run_whose_tuning_names_a_policy_branches_into_one_shared_adapter(tmp_path):
    run = selfplay.train(
        "env=mindflayer",
        "model=tiny",
        "experiment=smoke",
        "logger=none",
        "warm_start.max_steps=0",
        "evaluation.games=0",
        rounds=0,
        run_dir=tmp_path,
    )
    assert "investigator" in run.config()["policies"]
    assert [name for name, *_ in phases(f"from_run={run}", "schedule=shared")] == ["shared"]
