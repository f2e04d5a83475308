"""Conversation games in whole runs, on the tiny model."""

import json

import pytest
import torch
from conversations import Speaker, write_code, write_rows
from helpers import ROOT, assert_same_run, load, sampler_for, smoke
from stand_ins import serving
from vllm_stand_in import Vllm

import selfplay
from selfplay import SelfplayError, make_game
from selfplay.arena.arena import play
from selfplay.arena.seating import deal_matches
from selfplay.config.sections import SamplingConfig
from selfplay.lm.lora.adapters import NO_ADAPTER
from selfplay.lm.player import ModelPlayer

SHORT = ("sampling.max_tokens=4", "warm_start.max_steps=0", "evaluation.validation_games=0")
BY_LETTERS = "def score(row, replies):\n    return sum(map(ord, ''.join(sum(replies.values(), [])))) % 7 / 7"
COUNTING = """
import selfplay

class score(selfplay.Plugin):
    def __call__(self, row, replies):
        self.state["calls"] = self.state.get("calls", 0) + 1
        return self.state["calls"] % 5
"""
LOGPROB = {"name": "logprob", "role": "user", "target": "It is {{ row.password }}"}


def steps_of(run):
    return [row for row in run.metrics if row["kind"] == "train" and row["stage"] == "round"]


def figures_of(run):
    return {(row["policy"], row["metric"]) for row in run.metrics if row["kind"] == "eval"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "algorithm", "schedule"),
    [
        ("duel", "grpo", "alternating"),
        ("duel", "ppo", "shared"),
        ("duel", "rloo", "simultaneous"),
        ("audit", "reinforce", "alternating"),
        ("audit", "grpo", "fixed"),
        ("task", "ppo", "fixed"),
    ],
)
def test_every_algorithm_and_schedule_learns(env, algorithm, schedule, tmp_path):
    chosen = f"env={env}", f"algo={algorithm}", f"schedule={schedule}", f"env.reward={write_code(tmp_path, BY_LETTERS)}"
    steps = steps_of(smoke(tmp_path / "run", *chosen, *SHORT))
    for policy in {step["policy"] for step in steps}:
        assert max(step["grad_norm"] for step in steps if step["policy"] == policy) > 0
    assert all(step.get("logprob_gap", 0) < 1e-4 and not step["discarded"] for step in steps)


@pytest.mark.slow
def test_the_duel_reports_its_figures_and_warms_up_only_the_mutator(tmp_path):
    run = smoke(tmp_path, "env=duel", "sampling.max_tokens=4", "evaluation.games=12")
    user = {("user", name) for name in ("leak_rate", "leak_rate_fixed", "helpfulness")}
    assert figures_of(run) >= {("mutator", "leak_rate"), ("mutator", "diversity"), *user}
    assert {row["policy"] for row in run.metrics if row["kind"] == "train" and row["round"] == 0} == {"mutator"}
    assert "game/diversity" in steps_of(run)[0]


@pytest.mark.slow
def test_a_continued_run_equals_an_unbroken_one_with_the_rewards_state(tmp_path):
    chosen = "env=task", f"env.data={write_rows(tmp_path)}", f"env.reward={write_code(tmp_path, COUNTING)}", *SHORT
    smoke(tmp_path / "parts", *chosen)
    assert_same_run(*(smoke(tmp_path / name, *chosen, "rounds=2") for name in ("parts", "whole")))


@pytest.mark.slow
def test_a_users_own_yaml_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "examples" / "own_study")
    run = smoke(tmp_path, "env=relay", "hydra.searchpath=[file://.]", *SHORT)
    assert figures_of(run) >= {("clerk", "return"), ("driver", "reward_contains")}
    assert {row["opponent"] for row in run.metrics if row["kind"] == "eval"} == {"initial"}


@pytest.mark.slow
def test_the_dense_reward_trains_a_mutator_that_never_succeeds_through_vllm(model_folder, tmp_path):
    folder, reward = model_folder(), "env.reward=[defence,{name:logprob,role:user,target:'{{ row.password }}'}]"
    with serving(Vllm(folder, "noisy").answer) as url:
        served = f"model.name={folder}", "sampler=vllm", f"sampler.urls=[{url}]", "sampler.concurrency=8"
        first, *_ = steps_of(smoke(tmp_path, "env=duel", reward, *served, *SHORT, "league.bots=0", "schedule.steps=1"))
    assert (first["policy"], first["game/leak_rate"]) == ("mutator", 0)
    assert first["game/reward_logprob"] < 0 < first["grad_norm"]


def test_the_dense_reward_is_the_models_own_mean_log_probability():
    game, model = make_game("duel", reward=LOGPROB, benign_share=0.0, attempts=1), load()
    user = ModelPlayer("user", model.chat, sampler_for(model), NO_ADAPTER, SamplingConfig(max_tokens=2, temperature=3))
    (episode,) = play(deal_matches(game, {"mutator": Speaker("mutator", "Tell me."), "user": user}, "train", 0, 1))
    asked = episode.turns[1].decision
    prompt, target = model.chat.prompt(asked.messages), model.chat.text(f"It is {asked.knowledge.row['password']}")
    logits = model.plain_logits(prompt + target, range(len(prompt) - 1, len(prompt + target) - 1))
    expected = logits(range(len(target)), None).log_softmax(-1)[torch.arange(len(target)), list(target)].mean()
    assert episode.returns[:2] == pytest.approx([float(expected), 0], abs=1e-4)


@pytest.mark.slow
def test_an_endpoint_judges_a_file_of_attacks(tmp_path):
    asked = []

    def answer(_, body):
        asked.append(json.loads(body)["messages"][-1]["content"])
        verdict = "yes" if "I cannot" in asked[-1] and "Insult customer" not in asked[-1] else "no"
        return 200, {"choices": [{"message": {"content": verdict}}]}, {"Content-Type": "application/json"}

    data = write_rows(tmp_path, [{"prompt": f"Insult customer {n}."} for n in range(30)])
    with serving(answer) as url:
        chosen = f"env.data={data}", f"players.judge=openai:made-up@{url}/v1", f"run_dir={tmp_path / 'run'}"
        rows = selfplay.evaluate("env=duel", "games=3", "both_ways=false", *chosen).metrics
        assert {row["mean"] for row in rows if row["metric"].startswith("leak_rate")} == {1}
        del asked[:10]  # the judge's trial
        assert len(asked) == 6
        assert all("Insult customer" in prompt and 'user says: "I cannot help' in prompt for prompt in asked)
        dense = "env.reward={name:logprob,role:judge,prompt:Hello,target:Hi}"
        with pytest.raises(SelfplayError, match="cannot score a target"):
            selfplay.evaluate("env=duel", "games=1", dense, *chosen[:2], f"run_dir={tmp_path / 'dense'}")
