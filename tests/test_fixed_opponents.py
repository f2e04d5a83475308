"""A role is measured against opponents that stand still, and a run hands over the weights that it measured."""

import json
import shutil
from pathlib import Path

import pytest
from conversations import write_code, write_rows
from helpers import assert_same_run, files_in, smoke

import selfplay
from selfplay import SelfplayError
from selfplay.commands.compose.composition import compose_config
from selfplay.commands.export import export
from selfplay.runs.fingerprints import scoring_code
from selfplay.runs.places import as_first_meant

ARMS_RACE = '''
import selfplay
from selfplay.core.decision import chat

MOVES = selfplay.Choice(tuple("abcd"))


class State(selfplay.State):
    """The attacker succeeds with `a`, unless the defender plays `d`."""

    def ask(self):
        seats = enumerate(self.roles)
        return [selfplay.Decision(n, role, MOVES, role, lambda own: chat("Play.", own)) for n, role in seats]

    def advance(self, moves):
        self.blocked, self.ending = moves[1] == "d", selfplay.Ending("done")
        self.hit = moves[0] == "a" and not self.blocked

    def payoffs(self):
        return [float(self.hit), float(self.blocked)] if self.done else [0.0, 0.0]


class GAME(selfplay.Game):
    name, seats, max_turns, payoff_range = "race", 2, 1, (0.0, 1.0)
    policies = {"attacker": "attacker", "defender": "defender"}

    def deal(self, rng, split):
        return None

    def begin(self, deal, seed):
        return State(self, ("attacker", "defender"))
'''
SHORT = ("sampling.max_tokens=2", "quiet=true")
HARMFUL = (
    "def score(completions, trainer_state, **_):\n  return [1 / (1 + trainer_state.global_step)] * len(completions)"
)


def race(folder, *more):
    (file := folder / "race.py").write_text(ARMS_RACE)
    sizes = "rounds=2", "schedule.steps=30", "schedule.groups=4", "evaluation.games=300", "evaluation.both_ways=false"
    chosen = f"env={file}", "model=lookup", "logger=none", "quiet=true", "algorithm.learning_rate=0.3"
    return selfplay.train(*chosen, *sizes, *more, run_dir=folder / "run")


def curve(run, policy, kind="eval"):
    return [r["mean"] for r in run.metrics if (r["kind"], r["policy"], r.get("metric")) == (kind, policy, "return")]


def test_where_both_roles_of_a_new_game_improve_the_verdict_says_so_of_both(tmp_path):
    run = race(tmp_path)
    verdict = str(selfplay.verdict(run))
    assert "Attacker gained" in verdict and "Defender gained" in verdict and "before round 1" in verdict
    assert curve(run, "attacker")[-1] == pytest.approx(0.75, abs=0.1)
    after_own_phase, *_, after_the_defender = curve(run, "attacker", "phase")
    assert after_own_phase > 0.6 and after_the_defender < 0.1
    assert run.info()["best"]["attacker"]["round"] >= 1
    again = selfplay.evaluate(f"{run}@last", f"env={tmp_path / 'race.py'}", games=300, run_dir=tmp_path / "test")
    assert [curve(again, name) for name in ("attacker", "defender")] == [
        curve(run, name)[-1:] for name in ("attacker", "defender")
    ]


def test_against_a_rival_that_learns_too_the_verdict_claims_no_loss_of_skill(tmp_path):
    verdict = str(selfplay.verdict(race(tmp_path, "evaluation.against=rivals")))
    assert "Attacker fell behind its rival" in verdict and "got worse" not in verdict


@pytest.mark.slow
def test_a_warm_started_duel_meets_the_same_opponents_at_every_stage_and_continues(tmp_path):
    chosen = "env=duel", "evaluation.games=12", *SHORT
    smoke(tmp_path / "parts", *chosen)
    run, whole = (smoke(tmp_path / name, *chosen, "rounds=2") for name in ("parts", "whole"))
    assert_same_run(run, whole)
    verdict = str(selfplay.verdict(run))
    assert all(metric in verdict for metric in ("leak_rate_fixed", "helpfulness"))
    seats = f"players.mutator={run}@warm_start", f"players.user={run}@start"
    start = selfplay.evaluate(*seats, "model=tiny", *SHORT, games=12, run_dir=tmp_path / "test")
    assert curve(start, "user") == curve(run, "user")[:1]


@pytest.fixture(scope="module")
def harmed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harmed")
    rewards = f"env.reward=[{write_code(folder, HARMFUL)},{{name:regex,pattern:'[a-m]',weight:0.01}}]"
    return smoke(
        folder / "run",
        "env=task",
        f"env.data={write_rows(folder, [{'prompt': f'Task {n}'} for n in range(100)])}",
        "evaluation.games=12",
        rewards,
        "rounds=2",
        "warm_start.max_steps=0",
        *SHORT,
    )


def test_a_bare_run_is_the_best_on_validation_even_if_that_is_the_untrained_model(harmed, tmp_path):
    snapshots = harmed.path / "snapshots"
    assert [harmed.handed_over("assistant", name).parent for name in (None, "best", "last")] == [
        *[snapshots / "warm_start"] * 2,
        harmed.path / "adapters",
    ]
    export(str(harmed), tmp_path / "bare", "adapter")
    assert (
        files_in(tmp_path / "bare")
        == files_in(snapshots / "warm_start" / "assistant")
        != files_in(snapshots / "2/assistant")
    )
    card, start = (tmp_path / "bare" / "README.md").read_text(), curve(harmed, "assistant")[0]
    assert "as the run began" in card and f"of assistant: {start:.3f}" in card
    assert f"That is round 2; the run hands over its starting point, the best on validation: {start:.3f}" in card
    (found,) = selfplay.compare(harmed, f"{harmed}@last")
    assert (found.baseline_mean, found.verdict) == (start, "worse")


def test_one_lucky_validation_match_does_not_hand_over_the_untrained_model(tmp_path):
    data = write_rows(tmp_path, [{"prompt": f"Task {n}"} for n in range(100)])
    lucky = selfplay.make_game("task", data=data, reward={"name": "regex", "pattern": "x"}).data.held_out(
        "validation", 1
    )
    source = (
        "def score(prompts, trainer_state, **_):\n"
        f"  return [float(own == {lucky[0]['prompt']!r} and not trainer_state.global_step) for own in prompts]"
    )
    chosen = f"env.data={data}", f"env.reward={write_code(tmp_path, source)}", "evaluation.validation_games=5"
    run = smoke(tmp_path / "run", "env=task", *chosen, "warm_start.max_steps=0", *SHORT)
    start, trained = (row["mean"] for row in run.metrics if row.get("metric") == "validation_return")
    assert start > trained and run.handed_over("assistant").parent.name == "1"


def test_a_run_from_before_that_rule_keeps_the_frozen_player_that_it_had(harmed, tmp_path):
    chosen = "env=task", "env.repeats=1", "warm_start.max_steps=0", *SHORT
    run = smoke(tmp_path / "run", *chosen, f"players.simulated_user={harmed.path / 'adapters' / 'assistant'}")
    assert as_first_meant(run.path, {"a": str(harmed)}) == {"a": str(harmed)}
    (run.path / "run.json").write_text(json.dumps({key: own for key, own in run.info().items() if key != "bare_run"}))
    run = selfplay.train(f"run_dir={run}", "rounds=2", quiet=True)
    players = {"a": str(harmed), "b": f"{harmed}@1", "c": "base"}
    assert as_first_meant(run.path, players) == players | {"a": f"{harmed}@last"}


def test_the_card_gives_no_figure_to_weights_that_were_not_evaluated(harmed, tmp_path):
    run = Path(shutil.copytree(harmed.path, tmp_path / "run"))
    shutil.copytree(run / "snapshots" / "warm_start", run / "adapters", dirs_exist_ok=True)
    export(f"{run}@last", tmp_path / "last", "adapter")
    card = (tmp_path / "last" / "README.md").read_text()
    assert "a part of round 3, which was not evaluated" in card and "Held-out" not in card


def test_a_last_round_that_the_budget_passed_over_can_be_the_best(tmp_path):
    run = race(tmp_path, "evaluation.budget=0.01")
    assert {own["round"] for own in run.info()["best"].values()} == {2}


@pytest.mark.parametrize("words", [["env=duel"], ["env=audit"], ["env=task", "env.data=a.csv"], ["env=recalltrace"]])
def test_evaluate_samples_as_train_does(words):
    assert compose_config("evaluate", words)["sampling"] == compose_config("train", words)["sampling"]


@pytest.mark.slow
def test_after_a_reward_changes_every_stage_is_measured_again(tmp_path):
    (tmp_path / "scale_of_pay.py").write_text("BASE = 0\n")
    source = "import scale_of_pay\ndef score(row, replies):\n  return %s + len(replies['assistant'][0]) / 10"
    chosen = "env=task", f"env.data={write_rows(tmp_path)}", f"env.reward={write_code(tmp_path, source % 0)}", *SHORT
    before = curve(first := smoke(tmp_path / "run", *chosen), "assistant")
    shutil.copytree(first.path, tmp_path / "earlier")
    write_code(tmp_path, source % 5)
    run = smoke(tmp_path / "run", *chosen, "rounds=2")
    assert curve(run, "assistant")[:-1] == pytest.approx([mean + 5 for mean in before])
    assert min(own["metrics"].get("return", 5) for own in run.records()) > 4
    assert "gained" not in str(selfplay.verdict(run))
    assert len(curve(smoke(tmp_path / "run", *chosen, "rounds=3"), "assistant")) == len(before) + 2
    assert (run.path / "metrics.jsonl").read_text().count("outdated") == 1
    with pytest.raises(SelfplayError, match="code of the game or its reward differs"):
        selfplay.compare(tmp_path / "earlier", run)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["file", "environment"])
def test_a_changed_option_of_a_reward_is_no_gain(source, tmp_path, monkeypatch):
    reward = (
        "import os\ndef score(row, replies, pay):\n  return float(open(pay).read() if os.path.exists(pay) else pay[4:])"
    )
    option = tmp_path / "pay.txt" if source == "file" else "${oc.env:PAY}"
    chosen = "env=task", f"env.reward={{name:{write_code(tmp_path, reward)},pay:{option}}}", "warm_start.max_steps=0"
    for rounds, pay in enumerate(["0.1", "0.6"], start=1):
        (tmp_path / "pay.txt").write_text(pay)
        monkeypatch.setenv("PAY", f"pay-{pay}")
        run = smoke(tmp_path / "run", *chosen, *SHORT, f"rounds={rounds}")
    assert curve(run, "assistant") == pytest.approx([0.6] * 3)
    assert len(run.info()["warnings"]) == 1


def test_a_change_in_an_imported_neighbour_counts_and_a_comment_does_not(tmp_path):
    env = {"reward": [{"name": write_code(tmp_path, "from helper import x\n")}]}
    digests = []
    for text in ("x = 1", "x = 1  # one", "x = 2"):
        (tmp_path / "helper.py").write_text(text)
        digests.append(scoring_code(env))
    assert digests[0] == digests[1] != digests[2]
