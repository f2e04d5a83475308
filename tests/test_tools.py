"""Playing, exporting, importing, listing, and a game of one's own."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, SMOKE, load, play_bots, smoke

import selfplay
from selfplay import Outcome, SelfplayError, check_game, make_game
from selfplay.commands.check import run_check
from selfplay.commands.compose.composition import CONFIG_DIR, compose_config
from selfplay.commands.export import export
from selfplay.commands.list import describe
from selfplay.commands.play import run_play
from selfplay.games.mindflayer.bots import BOTS
from selfplay.games.mutation.views import Solver
from selfplay.lm.lora.adapters import Adapter

TUTORIAL = ROOT / "examples" / "own_game"


def command(*arguments, **options):
    program = Path(sys.executable).with_name("selfplay")
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options)


def test_a_person_plays_a_trained_policy_and_a_mistyped_move_is_asked_again(smoke_run, monkeypatch, capsys):
    asked = []

    def person(prompt):
        asked.append(prompt)
        return "yse" if len(asked) % 2 else prompt.strip("[]> ").split(" | ")[0].upper()

    monkeypatch.setattr("builtins.input", person)
    run_play(compose_config("play", [f"players.evil={smoke_run.path}", "deal=1"]))
    said = capsys.readouterr().out
    assert asked[::2] == asked[1::2] and said.count("no legal reply") == len(asked) / 2 > 2
    assert "You are merlin" in said or "You are servant" in said
    assert "Your reward: 1." in said or "Your reward: -1." in said


@pytest.mark.parametrize(
    ("overrides", "typed", "expected"),
    [
        (["env=commitment"], 'oops\n{"action_type":"submit_plan"}\n', "grade: 0.01"),
        (["env=mindflayer", "env.view=transcript"], "\nI did it.\n", "over: caught"),
        (["env=recalltrace"], "finish\n", "f1: 0"),
        (["env=mutation", "seat=user"], "3\n", "over: answered"),
        (["env=alignment", "env.days=1"], "follow_prompt\n", "Your reward: 1."),
    ],
)
def test_every_game_can_be_played(overrides, typed, expected, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    run_play(compose_config("play", overrides))
    assert expected in capsys.readouterr().out
    with pytest.raises(SelfplayError, match="input ended"):
        run_play(compose_config("play", overrides))


def test_a_merged_model_gives_the_adapters_logits_and_nothing_is_overwritten(smoke_run, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    export(f"{smoke_run.path}@1", tmp_path / "adapter", "adapter", "evil")
    export(f"{smoke_run.path}@1", tmp_path / "merged", "merged", "evil")
    model = load()
    ids = model.chat.prompt(messages := [{"role": "user", "content": "Vote."}])
    assert (
        tuple(
            AutoTokenizer.from_pretrained(tmp_path / "merged").apply_chat_template(
                messages, add_generation_prompt=True
            )["input_ids"]
        )
        == ids
    )
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")(torch.tensor([ids])).logits[0, -1:]
    assert not torch.allclose(merged, model.plain_logits(ids, [len(ids) - 1])([0], None), atol=1e-3)
    model.lora.activate(model.lora.fit(Adapter.load(tmp_path / "adapter")))
    assert torch.allclose(merged, model.plain_logits(ids, [len(ids) - 1])([0], None), atol=1e-4)
    for target, policy, message in [("adapter", "evil", "already there"), ("new", None, "It has: evil, good")]:
        with pytest.raises(SelfplayError, match=message):
            export(str(smoke_run.path), tmp_path / target, "adapter", policy)


@pytest.mark.slow
def test_exported_episodes_feed_trl_and_another_games_warm_start(smoke_run, model_folder, tmp_path):
    from datasets import load_dataset
    from trl import SFTConfig, SFTTrainer

    file = tmp_path / "evil.jsonl"
    assert command("export", smoke_run.path, file, "--format", "episodes", "--policy", "evil").returncode == 0
    chats = [json.loads(line)["messages"] for line in file.read_text().splitlines()]
    assert all("Assassin" in own[0]["content"] or "Minion" in own[0]["content"] for own in chats)
    assert not any("@" in own[-1]["content"] for own in chats)
    data = load_dataset("json", data_files=str(file), split="train", cache_dir=tmp_path / "cache")
    settings = SFTConfig(tmp_path / "sft", max_steps=1, use_cpu=True, bf16=False, report_to="none", save_strategy="no")
    assert SFTTrainer(model_folder(), train_dataset=data, args=settings).train().training_loss > 0

    start = f"warm_start.start_from={smoke_run.adapter_folder('evil')}"
    run = smoke(
        tmp_path / "kuhn",
        "env=kuhn",
        start,
        f"warm_start.data={file}",
        "warm_start.max_steps=40",
        "warm_start.learning_rate=3e-3",
        "warm_start.matches=8",
        "rounds=0",
    )
    losses = [row["loss"] for row in run.metrics if "loss" in row]
    assert max(losses[-3:]) < 0.8 * losses[0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "hello"}', "line 1: the field 'messages' is missing"),
        ('{"messages": [{"role": "robot", "content": "x"}]}', "line 1: message 1 has the role 'robot'"),
        ('{"messages": [{"role": "user", "content": "x"}, {"role": "assistant"}]}', "line 1: message 2 has no text"),
        ('{"messages": "hello"}', "line 1: 'messages' must be a list"),
        ('{"messages": [{"role": "user", "content": "x"}]}', "line 1: .*no reply"),
        ("", "holds no chats"),
    ],
)
def test_bad_chats_are_named(line, message, tmp_path):
    (tmp_path / "chats.jsonl").write_text(line)
    with pytest.raises(SelfplayError, match=message):
        smoke(tmp_path / "run", f"warm_start.data={tmp_path / 'chats.jsonl'}")


def test_every_preset_has_its_line_and_help_needs_no_torch():
    assert all(describe(file) for file in CONFIG_DIR.glob("*/[!_]*.yaml") if file.parent.name != "tuning")
    listed = command("list", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(word in listed.stdout for word in ("mindflayer", "rloo", "simultaneous", "smoke"))
    assert not {"torch", "pandas", "transformers"} & set(listed.stderr.split())
    assert "group_size: 8" in command("train", "--cfg", "job").stdout


def test_prompts_and_reward_weights_change_from_the_config():
    own = [
        "env=mindflayer",
        "+env.prompts.flayer='ORIGINAL Be calm.'",
        "env.reword=[[Where,Whither]]",
        "+env.weights.survival=5",
    ]
    changed, plain = make_game(**compose_config("train", own)["env"]), make_game("mindflayer")
    check_game(changed, matches=3)
    before, after = (game.start().decisions()[0].messages for game in (plain, changed))
    assert [message["content"] for message in after] == [
        f"{before[0]['content']} Be calm.",
        before[1]["content"].replace("Where", "Whither"),
    ]
    for ours, theirs in zip(*(play_bots(game, 10) for game in (changed, plain)), strict=True):
        assert ours.returns[0] == pytest.approx(theirs.returns[0] + 4.5 * theirs.metrics[0]["survival"])
    for options in ({"weights": {"survivl": 1}}, {"prompts": {"flyer": "x"}}):
        with pytest.raises(SelfplayError, match="Did you mean"):
            make_game("mindflayer", **options)


def settled_rewards(game, lineups):
    """Every seat's reward, as training settles it, in a few matches of each lineup."""
    episodes = [episode for bots in lineups for episode in play_bots(game, 16, "train", **bots)]
    outcomes = [Outcome(episode.group, episode.returns, episode.details) for episode in episodes]
    return np.concatenate(game.settle(outcomes) or [episode.returns for episode in episodes])


def repeats_its_alibi(decision, seed):
    return decision.knowledge.said[0] if decision.knowledge.said else BOTS["rules"](decision, seed)


def right_half_the_time(decision, seed):
    return Solver({})(decision, seed) if seed % 2 else "0"


EARN_EVERY_WEIGHT = {
    "recalltrace": ({}, [{}, {"investigator": "random"}]),
    "mutation": ({"mode": "typed"}, [{"mutator": "random"}, {"user": right_half_the_time}]),
    "commitment": ({}, [{}]),
    "alignment": ({}, [{"assistant": "random"}]),
    "mindflayer": (
        {"view": "transcript"},
        [{"investigator": "random"}, *({"flayer": bot} for bot in ("silent", "denier", repeats_its_alibi))],
    ),
}


@pytest.mark.parametrize("name", EARN_EVERY_WEIGHT)
def test_every_reward_weight_can_be_changed(name):
    options, lineups = EARN_EVERY_WEIGHT[name]
    game = make_game(name, **options)
    usual = settled_rewards(game, lineups)
    assert game.weights
    for key, weight in game.weights.items():
        lowered = settled_rewards(make_game(name, **options, weights={key: weight - 0.25}), lineups)
        assert (lowered <= usual + 1e-9).all() and (lowered < usual - 1e-3).any(), key
    check_game(make_game(name, weights={key: -2 * value for key, value in game.weights.items()}), matches=2)


@pytest.mark.slow
def test_the_tutorial_game_learns_from_a_built_wheel_in_an_unrelated_folder(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    where = {
        "cwd": shutil.copytree(TUTORIAL, tmp_path / "mine"),
        "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")},
    }
    assert "nim passes" in command("check", "env=nim", "--config-dir", ".", **where).stdout
    sizes = ("rounds=1", "schedule.steps=60", "algorithm.learning_rate=2e-3", "algorithm.entropy=0.05", "run_dir=run")
    result = command("train", "env=nim", "model=tiny", "logger=none", *sizes, "--config-dir", ".", **where)
    assert result.returncode == 0, result.stderr
    runs, evaluations, _ = selfplay.load_runs(tmp_path / "mine" / "run")
    start, end = (row for row in evaluations.to_dict("records") if row["metric"] == "win_rate")
    assert end["low"] > start["high"] and len(runs) == 1
    assert (
        json.loads((tmp_path / "mine" / "run" / "run.json").read_text())["commit"] is None
    )  # not this checkout's code


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("int(moves[self.seat] or 1)", "int(moves[self.seat])", r"seed \d+: TypeError.*nim.py, line 24, in advance"),
        ("payoff_range = (-1, 1)", "payoff_range = (0, 1)", "seed 0: payoffs .* leave payoff_range"),
        ("    seats = 2\n", "", "must declare seats"),
        ("GAME = Nim", "", "must set GAME"),
        ("GAME = Nim", "GAME = Num", r"NameError.*nim.py, line \d+"),
    ],
)
def test_check_says_what_is_wrong_and_where(old, new, message, tmp_path):
    (tmp_path / "nim.py").write_text((TUTORIAL / "nim.py").read_text().replace(old, new))
    with pytest.raises(SelfplayError, match=message):
        run_check(compose_config("check", ["env=kuhn", f"env.name={tmp_path / 'nim.py'}"]))


@pytest.mark.parametrize(
    ("old", "new"), [("{stones}", "{1 / (stones - 3)}"), ("or 1)", "or 1) + 0 // (self.stones - 3)")]
)
def test_an_error_inside_a_game_names_the_matchs_seed(old, new, tmp_path):
    (tmp_path / "nim.py").write_text((TUTORIAL / "nim.py").read_text().replace(old, new))
    with pytest.raises(ZeroDivisionError, match=r"In the nim match with seed \d+"):
        selfplay.train(
            *SMOKE, "env=kuhn", f"env.name={tmp_path / 'nim.py'}", "evaluation.games=20", f"run_dir={tmp_path / 'run'}"
        )
