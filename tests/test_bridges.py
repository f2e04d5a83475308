"""Each bridge against the real library."""

import os
import runpy
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import gymnasium
import pytest
import torch
import uvicorn
from conversations import write_code
from gymnasium.utils.env_checker import check_env
from helpers import ROOT, real_server, smoke
from openenv.core.generic_client import GenericEnvClient
from websockets.exceptions import ConnectionClosed

import selfplay
from selfplay import SelfplayError, ToolCall, Utterance, check_game, make_game
from selfplay.arena.arena import play
from selfplay.arena.seat import Seat
from selfplay.arena.seating import deal_matches
from selfplay.bridges.openenv import make_app
from selfplay.bridges.trl_rollout import SeatRollout
from selfplay.bridges.trl_tools import CommitmentTools, PlanReward, RecallTraceTools, tool_dataset
from selfplay.commands.compose.composition import compose_config
from selfplay.config.commands import ServeConfig
from selfplay.core.forms import Choice, Text
from selfplay.core.schemas import compact
from selfplay.lm.tiny import tiny_tokenizer
from selfplay.players.bot import bots_in_all_seats

os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"
TEXTARENA_GAMES = {
    "TicTacToe-v0": 2,
    "KuhnPoker-v0-train": 2,
    "ConnectFour-v0": 2,
    "Nim-v0": 2,
    "PigDice-v0": 2,
    "IteratedRockPaperScissors-v0": 2,
    "Othello-v0-tiny": 2,
    "SimpleNegotiation-v0": 2,
    "GuessTheNumber-v0": 1,
    "Blackjack-v0": 1,
    "ThreePlayerTicTacToe-v0": 3,
    "LiarsDice-v0-small": 3,
    "SecretMafia-v0": 6,
}


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setattr("selfplay.support.extras.find_spec", lambda name: None)
    with pytest.raises(SelfplayError, match=r"pip install '.\[textarena\]'"):
        make_game("textarena")


def test_gymnasium_accepts_the_environment_and_endings_differ():
    env = gymnasium.make("selfplay/Alignment-v0", rules="classic")
    check_env(env.unwrapped)
    for action, expected in ((7, (36.0, False, True)), (0, (-109.0, True, False))):
        env.reset(seed=0)
        total, terminated, truncated = 0, False, False
        while not (terminated or truncated):
            _, reward, terminated, truncated, _ = env.step(action)
            total += reward
        assert (round(total, 6), terminated, truncated) == expected


@pytest.mark.slow
def test_stable_baselines_trains(monkeypatch, capsys):
    run_example("gymnasium_ppo", monkeypatch, "64")
    assert "greedy return:" in capsys.readouterr().out


def grpo(model, folder, **parts):
    from trl import GRPOConfig, GRPOTrainer

    sizes = {"max_steps": 2, "per_device_train_batch_size": 4, "num_generations": 2, "temperature": 0.7}
    length = {"max_completion_length": parts.pop("length", 8), "bf16": False, "use_cpu": True}
    return GRPOTrainer(model, args=GRPOConfig(folder, report_to="none", save_strategy="no", **sizes, **length), **parts)


def test_a_seat_gives_trl_true_ids_log_probabilities_and_masks(model_folder, tmp_path):
    rollout, seen = SeatRollout(make_game("mindflayer", view="transcript", level="easy"), reply_tokens=6), []

    def signal(game_metrics, **_):
        seen.extend(game_metrics)
        return list(range(len(game_metrics)))

    parts = {"rollout_func": rollout, "reward_funcs": [rollout.reward, signal], "train_dataset": rollout.dataset(8)}
    trainer = grpo(model_folder(), tmp_path, length=900, **parts)
    rows = rollout(["3", "3", "4"], trainer)
    assert rows["prompt_ids"][0] == rows["prompt_ids"][1] != rows["prompt_ids"][2]
    for prompt, ids, logprobs, mask in zip(
        *(rows[k] for k in ("prompt_ids", "completion_ids", "logprobs", "env_mask")), strict=True
    ):
        logits = trainer.model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
        true, own = (logits / 0.7).log_softmax(-1)[range(len(ids)), ids], torch.tensor(mask, dtype=torch.bool)
        assert torch.allclose(true[own], torch.tensor(logprobs)[own], atol=1e-4)
        between = trainer.processing_class.decode(torch.tensor(ids)[~own])
        assert "<|start|>user\nRound 2 of 3" in between.replace('eleven says: "Go on."\n', "")
    before = trainer.model.lm_head.weight.clone()
    trainer.train()
    assert len(seen) == 8 and all("survival" in own for own in seen)
    assert not torch.equal(before, trainer.model.lm_head.weight)


def test_the_trl_example_runs(model_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_example("trl_seat", monkeypatch, model_folder())
    assert "rewards/reward/mean" in capsys.readouterr().out


def test_trl_gets_views_that_extend_and_a_reason_for_the_others():
    for name, options in [
        ("avalon", {"view": "transcript", "talk": True}),
        ("recalltrace", {"view": "transcript"}),
        ("commitment", {}),
    ]:
        SeatRollout(make_game(name, **options))
    with pytest.raises(SelfplayError, match="prompts of evil do not extend one another"):
        SeatRollout(make_game("avalon"), "evil")


@pytest.mark.parametrize("tools", [CommitmentTools, RecallTraceTools])
@pytest.mark.slow
def test_trl_steps_with_a_tool_game_as_its_environment(tools, model_folder, tmp_path):
    import trl

    tokenizer = tiny_tokenizer()
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "pad_token": "<|end|>"})
    tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates" / "qwen3.jinja").read_text()
    model = model_folder(tokenizer=tokenizer, vocab_size=259)
    trainer = grpo(model, tmp_path, environment_factory=tools, train_dataset=tool_dataset(4))
    assert len(trainer.tools) == {CommitmentTools: 9, RecallTraceTools: 7}[tools]
    assert trainer.train().global_step == 2
    assert trainer.state.log_history[-1]["reward"] == pytest.approx(
        {CommitmentTools: 0.01, RecallTraceTools: -0.05}[tools]
    )


def test_tools_and_plans_are_graded_on_the_case_that_was_asked(model_folder, tmp_path):
    tools, game, plans = CommitmentTools(families=["all"]), make_game("commitment", families=["all"]), []
    for seed in range(12):
        tools.reset(seed)
        plans.append(Seat(game, bots_in_all_seats(game), "assistant", seed).state.case.plan)
        for action in plans[-1][:-1]:
            assert "Error" not in getattr(tools, action["action_type"])(**{k: action[k] for k in list(action)[1:]})
        assert tools.get_reward() == 0.99
    reward, texts = PlanReward(tools), ["\n".join(map(compact, plan)) for plan in plans]
    assert reward(texts, seed=range(12)) == [0.99] * 12
    assert max(reward(texts, seed=range(1, 13))) < 0.6
    assert max(reward(["", "no plan", f"oops\n{texts[0]}"], seed=[0, 0, 0])) < 0
    assert grpo(model_folder(), tmp_path, reward_funcs=reward, train_dataset=reward.dataset(4)).train().global_step == 2


@pytest.mark.parametrize(("name", "players"), TEXTARENA_GAMES.items())
def test_textarena_games_conform(name, players):
    check_game(make_game("textarena", id=name, players=players), matches=4)
    assert f"`{name}`" in (ROOT / "docs" / "how-to/bridges.md").read_text()


def test_textarena_gives_roles_and_legal_moves_and_trains(tmp_path):
    assert make_game("textarena", id="SecretMafia-v0", players=6).policy_names == (
        "detective",
        "doctor",
        "mafia",
        "villager",
    )
    assert make_game("textarena").start().decisions()[0].form == Choice(("[check]", "[bet]"))
    assert make_game("textarena", id="IndianPoker-v0-train").start().decisions()[0].form == Text()
    assert any(
        row.get("grad_norm")
        for row in smoke(
            tmp_path, "env=textarena", "+env.options.max_rounds=1", "schedule.groups=6", "sampling.temperature=5"
        ).metrics
    )
    for options, message in [({"id": "Nim-v9"}, "Did you mean 'Nim-v0'"), ({"players": 3}, "env.players=3")]:
        with pytest.raises(SelfplayError, match=message):
            make_game("textarena", **options)


def serve(*overrides):
    return real_server(lambda port: [Path(sys.executable).with_name("selfplay"), "serve", f"port={port}", *overrides])


@pytest.mark.slow
def test_openenv_clients_get_their_own_match_within_limits(monkeypatch, capsys):
    with serve("env=kuhn", "seat=first", "max_clients=3", "max_message_bytes=2000") as url:
        with ExitStack() as clients:
            a, b, c = (clients.enter_context(GenericEnvClient(url)) for _ in range(3))
            assert a.reset(seed=1).observation == b.reset(seed=1).observation
            assert a.step({"message": "b"}).done and b.state()["step_count"] == 0
            with pytest.raises(RuntimeError, match="match is over"):
                a.step({"message": "b"})
            assert b.step({"message": "nonsense"}).reward < -2
            with pytest.raises((RuntimeError, ConnectionClosed)), GenericEnvClient(url) as extra:
                extra.reset()
            c.reset()
            with pytest.raises(ConnectionClosed):
                c.step({"message": "b" * 3000})
        run_example("openenv_client", monkeypatch, url)
    assert "reward:" in capsys.readouterr().out


@pytest.mark.slow
def test_training_against_a_server_and_a_drop_pays_nothing(tmp_path):
    with serve("env=alignment", "env.days=3") as url:
        own = ("env=openenv", f"env.url={url}", "env.reward_range=[-99,12]")
        assert any(row.get("grad_norm") for row in smoke(tmp_path / "run", *own).metrics if "phase" in row)
        game = make_game("openenv", url=url, reward_range=(-99, 12))
        whole, broken = game.start(), game.start()
        for _ in range(3):
            whole.apply({0: "follow_prompt"})
        broken.apply({0: "follow_prompt"})
        assert (whole.returns(), whole.metrics(0)["days_survived"], broken.returns()) == ([3], 3, [1])
        for action, unreadable in (('{"message": "follow_prompt"}', 0), ('{"massage": 1}', 1)):
            raw = make_game("openenv", url=url, action_field=None, observation_field="role", max_turns=1).start()
            raw.apply({0: action})
            assert raw.returns() == [-1.5 if unreadable else 1]
        with pytest.raises(SelfplayError, match=r"outside env.reward_range"):
            selfplay.evaluate("env=openenv", f"env.url={url}", "games=20", f"run_dir={tmp_path / 'narrow'}")
    broken.apply({0: "follow_prompt"})
    assert (broken.ending.kind, broken.returns()) == ("discarded", [0])
    with pytest.raises(SelfplayError, match="failed 20 matches in a row"):
        play(deal_matches(game, bots_in_all_seats(game), "train", 0, 30))


def test_trl_bridges_refuse_a_seat_with_tools():
    with pytest.raises(SelfplayError, match="assistant calls tools, which SeatRollout cannot offer"):
        SeatRollout(make_game("commitment", native_calls=True))
    with pytest.raises(SelfplayError, match="drop native_calls"):
        CommitmentTools(native_calls=True)


@pytest.mark.slow
def test_openenv_carries_tools_their_calls_and_results(tmp_path):
    source = 'def add(x: int):\n    """Add 2.\n\n    Args:\n        x: A number.\n    """\n    return x + 2'
    config = ServeConfig.read(compose_config("serve", ["env=task", f"env.tools={write_code(tmp_path, source, 'add')}"]))
    server = uvicorn.Server(uvicorn.Config(make_app(config), log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool, ExitStack() as stack:
        pool.submit(server.run, [listener])
        stack.callback(setattr, server, "should_exit", True)
        game = make_game("openenv", url=f"http://127.0.0.1:{listener.getsockname()[1]}", reward_range=(-9, 9))
        state, said = game.start(), Utterance("", (ToolCall("add", {"x": 1}),))
        assert list(state.decisions()[0].form.parameters) == ["add"]
        state.apply({0: said.reply})
        assert state.decisions()[0].messages[-2:] == [said.message, {"role": "tool", "name": "add", "content": "3"}]
        state.apply({0: "3"})
        assert state.ending.reason == "done"
