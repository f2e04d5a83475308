import json
import signal
import textwrap

import pytest
from helpers import ROOT, SMOKE, assert_same_run, launch, runs_in, smoke, trainer_for

import selfplay
from selfplay import Phase, SelfplayError
from selfplay.commands.compose.composition import compose_config
from selfplay.support.errors import Interrupted
from selfplay.training.experiment import Experiment
from selfplay.training.trainer import Trainer

LOSS, SCHEDULE = ROOT / "examples" / "weighted_reinforce.py", ROOT / "examples" / "underdog.py"
NIM = ROOT / "examples" / "own_game" / "nim.py"
TABULAR = ("env=recalltrace", "model=tabular")


def write(folder, text, name="mine.py"):
    (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder / name


def read(*overrides):
    return Experiment.read(compose_config("train", [*SMOKE, *overrides]))


def test_the_examples_are_short():
    assert all(len(file.read_text().splitlines()) < 40 for file in (LOSS, SCHEDULE))


def test_the_example_loss_is_the_default_at_weight_one_and_another_below():
    def weights(*overrides):
        trainer = trainer_for("env=kuhn", "algorithm.entropy=0", *overrides)
        start = trainer.policies["player"].adapter.flat()
        trainer.step(Phase(("player",), 1, groups=6), seed=0)
        return trainer.policies["player"].adapter.flat() - start

    stock, mine = weights(), f"algo={LOSS}:WeightedReinforce"
    assert (weights(mine, "algorithm.positive_weight=1") - stock).norm() < 1e-3 * stock.norm()
    assert (weights(mine, "algorithm.positive_weight=0") - stock).norm() > 0.1 * stock.norm()


@pytest.mark.slow
def test_the_example_schedule_adapts_and_a_run_stopped_in_mid_round_goes_on_unchanged(tmp_path, monkeypatch):
    words = (*TABULAR, f"schedule={SCHEDULE}:Underdog", "schedule.extra_steps=3", "rounds=3")
    straight = smoke(tmp_path / "straight", *words)
    rows = [row for row in straight.metrics if row["kind"] == "train"]
    for number in (2, 3):
        before = {row["policy"]: row["reward"] for row in rows if row["round"] == number - 1}
        steps = {row["policy"]: row["step"] for row in rows if row["round"] == number}
        assert (steps[min(before, key=before.get)], steps[max(before, key=before.get)]) == (5, 2)

    step, calls = Trainer.step, iter(range(1, 99))
    with monkeypatch.context() as patch:
        stop = lambda: next(calls) == 10 and signal.raise_signal(signal.SIGTERM)  # noqa: E731
        patch.setattr(Trainer, "step", lambda *args, **kwargs: (stop(), step(*args, **kwargs))[1])
        with pytest.raises(Interrupted):
            smoke(tmp_path / "stopped", *words)
    assert_same_run(smoke(tmp_path / "stopped", *words), straight, "tabular.json")


@pytest.mark.parametrize(
    "words",
    [
        ["algo={file}:Mine", "algorithm.strength=3"],
        ["algorithm={file}", "+algorithm.strength=3"],
        ["algorithm.name={file}:Mine", "algorithm.strength=3"],
        ["algo=my_study.losses:Mine", "algorithm.strength=3"],
        ["+algorithm._target_=my_study.losses.Mine", "algorithm.strength=3"],
        ["+policies.good.algorithm={{_target_:my_study.losses.Mine,strength:3}}"],
    ],
)
def test_every_way_of_naming_code_loads_it_with_its_options(tmp_path, monkeypatch, words):
    (tmp_path / "my_study").mkdir()
    source = """
        from selfplay.learn.algorithms.rloo import Rloo
        class Mine(Rloo):
            strength: int = 1
        ALGORITHM = Mine
    """
    file = write(tmp_path / "my_study", source, "losses.py")
    monkeypatch.chdir(tmp_path)
    algorithm = read(*(word.format(file=file) for word in words)).policies["good"].algorithm
    assert (type(algorithm).__name__, algorithm.strength, algorithm.kl) == ("Mine", 3, 0.02)


def test_a_game_needs_no_yaml_and_may_import_its_neighbour(tmp_path):
    write(tmp_path, NIM.read_text(), "rules_of_nim.py")
    file = write(tmp_path, "from rules_of_nim import Nim")
    experiment = read(f"env={file}:Nim", "env.most_stones=5", "players.second=perfect")
    assert (experiment.game.options.most_stones, experiment.frozen) == (5, {"second": "perfect"})


def test_a_bot_takes_options_and_its_state_is_checkpointed(tmp_path):
    source = """
        from selfplay.core.bots import random_bot
        class Counting:
            def __init__(self, start):
                self.calls = start
            def __call__(self, decision, seed):
                self.calls += 1
                return random_bot(decision, self.calls)
            def state_dict(self):
                return {"calls": self.calls}
            def load_state_dict(self, state):
                self.calls = state["calls"]
    """
    words = (*TABULAR, f"+bots.mine={{name:'{write(tmp_path, source)}:Counting',start:1000}}", "players.adversary=mine")
    smoke(tmp_path / "halves", *words)
    assert_same_run(
        smoke(tmp_path / "halves", *words, "rounds=2"), smoke(tmp_path / "whole", *words, "rounds=2"), "tabular.json"
    )
    state = json.loads((max((tmp_path / "whole" / "checkpoints").iterdir()) / "state.json").read_text())
    assert state["plugins"][0]["bot mine"]["calls"] > 1000


def test_a_function_is_a_bot_wherever_one_is_named(tmp_path):
    bot = f"{write(tmp_path, 'def timid(decision, seed): return decision.form.options[0]')}:timid"
    words = (f"players.first={bot}", "players.second=random", "logged_episodes=9", "games=9")
    run = selfplay.evaluate("env=kuhn", *words, f"run_dir={tmp_path / 'run'}")
    turns = [turn for episode in run.episodes() for turn in episode["turns"] if turn["role"] == "first"]
    assert len(turns) >= 9 and all(turn["reply"] == turn["options"][0] for turn in turns)
    assert read("env=kuhn", f"warm_start.bot={bot}", f"league.bot_names=[{bot}]").game.bot(bot).__name__ == "timid"


@pytest.mark.parametrize(
    ("source", "word", "message"),
    [
        ("\ndef f(:", "algo={}:f", r"SyntaxError.*mine.py, line 1"),
        ("x = 1\nimport nowhere", "schedule={}:f", r"ModuleNotFoundError.*mine.py, line 2"),
        ("class Mine: pass", "algo={}:Mien", "unknown name 'Mien'. Did you mean 'Mine'"),
        ("def f(): pass", "algo={}:f", r"mine.py, line 1\) must be a subclass of selfplay.Algorithm"),
        ("import selfplay\nclass A(selfplay.Algorithm): pass", "algo={}:A", "must define credit"),
        ("f = 3", "players.evil={}:f", "must be a function"),
        ("def f(d, s): pass", "+bots.b={{name:'{}:f',typo:1}}", r"mine.py, line 1\).*'typo'"),
        ("", "algo={}.py:A", "no such file"),
        ("", "algo=no.such_module:A", "there is no module 'no'"),
        ("", "algo={}", "must set ALGORITHM"),
        (
            "import selfplay\nclass S(selfplay.Schedule):\n def own_phases(self, policies):\n  return policies[9]",
            "schedule={}:S",
            r"IndexError.*mine.py, line 4",
        ),
        (
            "from selfplay import *\nclass S(Schedule):\n def own_phases(self, _):\n  return [Phase(('god',), 1)]",
            "schedule={}:S",
            "unknown policy 'god'",
        ),
    ],
)
def test_a_broken_plugin_is_named_before_a_model_loads(tmp_path, source, word, message):
    with pytest.raises(SelfplayError, match=message):
        read(word.format(write(tmp_path, source)))


@pytest.mark.slow
def test_a_plugin_that_fails_in_mid_run_gets_a_short_error_and_can_be_mended(tmp_path):
    source = """
        from selfplay.learn.algorithms.grpo import Grpo
        class Brittle(Grpo):
            def credit(self, plays, context):
                self.state["steps"] = self.state.get("steps", 0) + 1
                1 / (self.state["steps"] - 3)
                return super().credit(plays, context)
    """
    words = (*SMOKE, *TABULAR, "algo=mine.py:Brittle", "rounds=2", "run_dir=run")
    write(tmp_path, source)
    result = launch("train", *words, cwd=tmp_path)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert f"ZeroDivisionError: division by zero, at {tmp_path / 'mine.py'}, line 5" in result.stderr
    write(tmp_path, source.replace("1 / (", "("))
    assert "with 1 of 2 rounds done" in launch("train", *words, cwd=tmp_path).stdout
    (run,) = runs_in(tmp_path)
    assert run.info()["warnings"][0].startswith("mine.py was changed after round 1")
    state = json.loads((max((run.path / "checkpoints").iterdir()) / "state.json").read_text())
    assert state["plugins"][0]["algorithm of adversary"] == {"steps": 4}


@pytest.mark.slow
def test_a_sweep_sets_a_plugin_beside_a_built_in_one(tmp_path):
    words = ("-m", *SMOKE, *TABULAR, f"algo=rloo,{LOSS}:WeightedReinforce", "hydra.sweep.dir=sweep")
    assert launch("train", *words, cwd=tmp_path).returncode == 0
    names = {run.config()["algorithm"]["name"] for run in runs_in(tmp_path / "sweep")}
    assert names == {"rloo", f"{LOSS}:WeightedReinforce"}
