"""Where a setting comes from: the algorithm's class, the game's tuning, the experiment, the command line."""

import pytest
import yaml
from helpers import launch, smoke
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import selfplay
from selfplay.commands.compose.composition import CONFIG_DIR, compose_config
from selfplay.commands.compose.tuning import with_tuning
from selfplay.games import game_names
from selfplay.learn.algorithms import BUILT_IN
from selfplay.training.experiment import Experiment, algorithm_of

TERMS = {
    "cispo": {"normalisation": "dapo", "max_ratio": 5.0},
    "dagger": {"kl": 0, "entropy": 0},
    "distill": {"kl": 1.0, "entropy": 0},
    "grpo": {"clip": 0.2, "scale_advantages": False},
    "gspo": {"clip": 3e-4, "clip_high": 4e-4, "normalisation": "grpo"},
    "lookahead": {"kl": 0, "entropy": 0},
    "mmd": {"kl": 0.5},
    "ppo": {"clip": 0.2, "gae_lambda": 0.95},
    "reinforce": {"baseline_decay": 0.95},
    "rloo": {"clip": 0.2},
    "sapo": {"normalisation": "grpo", "temperature_negative": 1.05},
}
TUNED_TERMS = {("kuhn", "mmd"): {"kl": 0.3}}


@pytest.fixture(scope="module")
def subclasses(tmp_path_factory):
    file = tmp_path_factory.mktemp("study") / "subclasses.py"
    lines = [f"class {name}({kind.__name__}): pass" for name, kind in BUILT_IN.items()]
    lines += ["class Gentle(Mmd):\n    kl: float = 0.05\n    learning_rate: float = 1e-6"]
    lines += ["class Anchored(Options):\n    kl: float = 0.07", "class Mixed(Anchored, Grpo): pass"]
    file.write_text("\n".join(["from selfplay import Options", "from selfplay.learn.algorithms import *", *lines]))
    return file


def policy_algorithm(values, policy):
    return algorithm_of(values["algorithm"], values["policies"].get(policy, {}).get("algorithm", {}), policy)


def composed(*words, policy):
    return policy_algorithm(compose_config("train", words), policy)


@pytest.mark.parametrize("game", game_names())
def test_every_algorithm_has_its_defining_terms_in_every_game(game, subclasses):
    """Hydra takes a tenth of a second, so each game is composed once, and the test below goes through it each time."""
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        config = compose("config", [f"env={game}"])
    OmegaConf.set_struct(config, False)
    tuned_policies = list(with_tuning(config).policies)
    config.policies = {
        f"{way}_{name}": {"algorithm": section | ({"teacher": "base"} if name == "distill" else {})}
        for name in BUILT_IN
        for way, section in {"name": {"name": name}, "subclass": {"_target_": f"{subclasses}:{name}"}}.items()
    }
    by_policy = OmegaConf.to_container(with_tuning(config))
    config.policies = {}
    for name in BUILT_IN:
        found = [policy_algorithm(by_policy, f"{way}_{name}") for way in ("name", "subclass")]
        for spelling in (name, f"{subclasses}:{name}"):
            config.algorithm.name = spelling
            values = OmegaConf.to_container(with_tuning(config))
            values["algorithm"] |= {"teacher": "base"} if name == "distill" else {}
            found += [policy_algorithm(values, policy) for policy in ("any", *tuned_policies)]
        terms = TERMS[name] | TUNED_TERMS.get((game, name), {})
        for algorithm in found:
            assert isinstance(algorithm, BUILT_IN[name])
            assert {key: getattr(algorithm, key) for key in terms} == terms, algorithm.name


@pytest.mark.parametrize(
    "words",
    [
        "algo=mmd",
        "algorithm=mmd",
        "algorithm.name=mmd",
        "algo={file}:mmd",
        "+algorithm._target_=selfplay.learn.algorithms.Mmd",
        "+policies.good.algorithm.name=mmd",
        "policies.good.algorithm.name={file}:mmd",
        "experiment=avalon_league algo=mmd",
    ],
)
def test_every_way_of_naming_an_algorithm_gives_its_terms(words, subclasses):
    algorithm = (
        Experiment.read(compose_config("train", words.format(file=subclasses).split())).policies["good"].algorithm
    )
    assert isinstance(algorithm, BUILT_IN["mmd"]) and algorithm.kl == 0.5
    assert algorithm.learning_rate == (3e-5 if "league" in words else 1.2e-4)


def test_what_a_subclass_declares_beats_the_tuning_of_its_parent(subclasses):
    algorithm = composed("env=kuhn", f"algo={subclasses}:Gentle", policy="player")
    assert (algorithm.kl, algorithm.learning_rate, algorithm.magnet_steps) == (0.05, 1e-6, 45)


def test_what_a_mixin_declares_beats_the_general_tuning(subclasses):
    assert composed("env=avalon", f"algo={subclasses}:Mixed", policy="good").kl == 0.07


def tuned(tuning):
    config = {"algorithm": {"name": "mmd"}, "schedule": {"name": "fixed"}, "tuning": yaml.safe_load(tuning)}
    return with_tuning(OmegaConf.create(config))


def test_a_condition_can_name_the_algorithm_by_its_short_key():
    assert tuned("when: {algo=mmd: {algorithm: {kl: 0.9}}, algo=ppo: {algorithm: {kl: 0.1}}}").algorithm.kl == 0.9


@pytest.mark.parametrize(
    ("tuning", "message"),
    [
        ("fast", "tuning must be a mapping, not 'fast'"),
        ("when: [algo=mmd]", "tuning.when must be a mapping"),
        ("when: {algo=mmd: }", "tuning.when['algo=mmd'] must be a mapping, not None"),
        ("algorithm: ppo", "tuning.algorithm must be a mapping"),
        ("policies: {good: 3}", "tuning.policies.good must be a mapping"),
        ("policies: {good: {algorithm: {name: mmd}}}", "cannot choose an algorithm"),
        ("when: {env.talk: {rounds: 1}}", "as KEY=VALUE"),
        ("when: {algorithm=dager: {rounds: 1}}", "Did you mean 'dagger'?"),
        ("when: {schedule=fixed: {rounds: 1}}", "as in schedule.name=fixed"),
        ("when: {env.veiw=brief: {rounds: 1}}", "has no key env.veiw"),
        ("sampling: {temperature: 0.5}", "cannot set sampling.temperature"),
    ],
)
def test_a_malformed_tuning_is_refused_with_its_place(tuning, message):
    with pytest.raises(selfplay.SelfplayError) as refusal:
        tuned(tuning)
    assert message in str(refusal.value)


@pytest.mark.parametrize("experiment", ["alignment_classic", "avalon_compact"])
def test_the_command_line_replaces_an_experiments_algorithm(experiment):
    words = [f"experiment={experiment}", "algo=reinforce"]
    policies = Experiment.read(compose_config("train", words)).policies
    assert {settings.algorithm.name for settings in policies.values()} == {"reinforce"}


def test_the_command_line_wins_even_with_a_value_that_equals_the_general_default():
    words = ["env=mutation", "algo=mmd", "algorithm.kl=0", "algorithm.learning_rate=3e-4", "schedule.steps=8"]
    values = compose_config("train", words)
    mutator = policy_algorithm(values, "mutator")
    assert (mutator.kl, mutator.learning_rate, mutator.entropy, values["schedule"]["steps"]) == (0, 3e-4, 0.02, 8)


def test_avalons_brief_marks_backers_only_without_talk():
    assert [compose_config("evaluate", [f"env.talk={talk}"])["env"]["backers"] for talk in (False, True)] == [
        True,
        False,
    ]


def test_a_users_tuning_follows_the_options_that_their_own_file_sets(tmp_path):
    for name, text in {
        "env/mine": "# @package _global_\ndefaults: [avalon, _self_]\nenv: {view: transcript}",
        "tuning/mine": "rounds: 7\nwhen:\n  env.view=transcript: {rounds: 9, algorithm: {kl: 0.1}}",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / f"{name}.yaml").write_text(text)
    shown = launch("train", "env=mine", "algo=gspo", "--config-dir", ".", "--cfg", "job", cwd=tmp_path)
    values = yaml.safe_load(shown.stdout)
    assert (values["rounds"], values["algorithm"]["kl"], values["algorithm"]["clip"]) == (9, 0.1, 3e-4)
    assert "tuning" not in values and "${" not in shown.stdout


@pytest.mark.slow
def test_hydras_own_settings_and_other_keys_can_refer_to_a_tuned_one(tmp_path):
    small = [
        "env=kuhn",
        "model=lookup",
        "logger=none",
        "rounds=0",
        "evaluation.games=0",
        "evaluation.validation_games=0",
    ]
    folders = ["hydra.sweep.dir=sweep", "hydra.sweep.subdir=kl${algorithm.kl}-${schedule.steps}"]
    launch("train", "-m", "algo=grpo,mmd", *small, *folders, cwd=tmp_path)
    assert {file.parent.name for file in tmp_path.glob("sweep/*/run.json")} == {"kl0.0-36", "kl0.3-90"}
    assert compose_config("train", ["env=kuhn", "algo=mmd", "seed=${schedule.steps}"])["seed"] == 90


def test_a_branch_takes_the_new_algorithms_terms_and_keeps_what_was_chosen_for_the_old(tmp_path, subclasses):
    small = ["rounds=0", "evaluation.games=0", "evaluation.validation_games=0"]
    mine = f"algo={subclasses}:mmd"
    first = smoke(tmp_path / "first", "model=lookup", "warm_start.max_steps=0", mine, "algorithm.kl=0.7")
    same = selfplay.train(first.path, mine, *small, run_dir=tmp_path / "same")
    other = selfplay.train(first.path, "algo=gspo", *small, run_dir=tmp_path / "other")
    assert (same.config()["algorithm"]["kl"], other.config()["algorithm"]["clip"]) == (0.7, 3e-4)
    (first.path / "config.yaml").write_text("[")
    assert compose_config("train", [f"run_dir={other}"])["algorithm"]["clip"] == 3e-4


def test_what_is_typed_for_all_policies_beats_a_tuning_for_one():
    values = compose_config("train", ["env=mutation", "sampling.temperature=0.5"])
    user = Experiment.read(values).policies["user"]
    assert (user.sampling.temperature, user.algorithm.entropy) == (0.5, 0.2)


def test_a_run_of_a_users_own_preset_keeps_its_settings_when_that_is_named_again(tmp_path):
    for name, text in {
        "env/mine": "# @package _global_\nenv: {name: recalltrace, nodes: 8}\nplayers: {}",
        "tuning/mine": "algorithm: {kl: 0.03, eps: 0.1}\nwhen: {algo=mmd: {algorithm: {kl: 0.4, eps: 0.2}}}",
        "experiment/headless": "rounds: 2",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / f"{name}.yaml").write_text(text)
    mine = ["env=mine", f"hydra.searchpath=[file://{tmp_path}]"]
    run = smoke(
        tmp_path / "run", *mine, "model=tabular", "warm_start.max_steps=0", "algo=mmd", "algo.kl=0.9", "env.nodes=6"
    )

    def settings(command, *words):
        values = compose_config(command, [*mine, *words])
        return values["env"]["nodes"], *(values.get("algorithm", {}).get(key) for key in ("name", "kl"))

    assert settings("evaluate", f"from_run={run}") == (6, None, None)
    assert settings("train", f"from_run={run}") == settings("train", f"run_dir={run}") == (6, "mmd", 0.9)
    assert settings("train", f"from_run={run}", "algo=rloo") == (6, "rloo", 0.03)
    with pytest.raises(selfplay.SelfplayError, match="@package _global_"):
        compose_config("train", [*mine, "experiment=headless"])


def test_cfg_job_shows_a_branch_which_keeps_the_sizes_that_were_typed(tmp_path):
    sizes = ["rounds=1", "schedule.steps=1", "schedule.groups=2", "evaluation.games=2", "evaluation.validation_games=0"]
    run = selfplay.train("env=kuhn", "model=lookup", "logger=none", *sizes, run_dir=tmp_path / "run")
    target = "+algorithm._target_=selfplay.learn.algorithms.Mmd"
    values = yaml.safe_load(launch("train", f"from_run={run}", target, "--cfg", "job").stdout)
    assert (values["env"]["name"], values["algorithm"]["kl"]) == ("kuhn", 0.3)
    assert [values["schedule"][key] for key in ("steps", "groups", "group_size")] == [1, 2, 4]
