"""Real clients and frameworks train a model through `env=agent`."""

import json

import pytest
from agent_programs import TOOLS, user
from helpers import ROOT, play_bots, smoke, trainer_for

from selfplay import ToolCall, Utterance

PROGRAMS, EXAMPLE = ROOT / "tests" / "agent_programs.py", ROOT / "examples" / "tools" / "parcels.py"
SMALL = ("env=agent", "env.data=selfplay.games.agent.sums:row", "sampling.max_tokens=24", "matches_in_flight=8")


def one_step(*overrides):
    trainer = trainer_for(*SMALL, "schedule.groups=1", *overrides)
    episodes, metrics = trainer.step(trainer.experiment.phases[0], 0)
    assert [episode.failure for episode in episodes] == [""] * 4
    return trainer, episodes, next(iter(metrics.values()))


def test_an_agent_that_rewrites_its_history_is_trained_on_the_prompts_that_it_sent():
    trainer, episodes, metrics = one_step(f"env.agent={PROGRAMS}:rewriting")
    chat = trainer.adapters.model.chat
    for episode in episodes:
        assert [bool(reply.failure) for _, reply in episode.turns] == [False, True, True, False, False]
        first, *later = (reply.trace for _, reply in episode.turns if reply.trace)
        assert first.prompt == chat.prompt(user(episode.source.columns["question"]), tools=json.dumps(TOOLS))
        summary = user(f"In short, you chose {'length' if first.cut else 'tool_calls'}. Go on.")
        sent = chat.tokenizer.apply_chat_template(summary, add_generation_prompt=True)["input_ids"]
        assert [(list(trace.prompt), trace.temperature) for trace in later] == [(sent, 1.0)] * 2
    assert metrics["grad_norm"] > 0 and metrics["logprob_gap"] < 1e-3


def test_a_role_can_be_given_to_a_bot():
    duel = f"env.agent={PROGRAMS}:duel", "env.roles=[attacker,defender]", "players.attacker=random"
    _, episodes, metrics = one_step(*duel)
    assert {episode.players for episode in episodes} == {("random", "defender")} and metrics["grad_norm"] > 0


@pytest.mark.slow
def test_smolagents_trains():
    assert one_step(f"env.agent={PROGRAMS}:with_smolagents")[2]["grad_norm"] > 0


@pytest.mark.slow
def test_the_example_in_openai_agents_trains_and_pays_for_its_task():
    from agents.tracing import get_trace_provider

    def clerk(decision, seed):
        _, request, *later = (message["content"] for message in decision.messages)
        words = request.replace(".", "").split()
        if not later:
            return Utterance("", (ToolCall("find_parcel", {"customer": words[2]}),)).reply
        sending = ToolCall("send_parcel", {"number": later[1], "town": words[-1]})
        return "Done." if later[2:] else Utterance("", (sending,)).reply

    trainer, _, metrics = one_step(f"env.data={EXAMPLE}:row", f"env.agent={EXAMPLE}:run", "algorithm.entropy=0.1")
    assert metrics["grad_norm"] > 0
    assert [e.returns for e in play_bots(trainer.experiment.game, 2, assistant=clerk)] == [[1.0]] * 2
    assert type(get_trace_provider().create_trace("any")).__name__ == "NoOpTrace"


@pytest.mark.slow
def test_a_program_of_two_agents_trains_two_adapters_and_continues(tmp_path):
    for rounds in (1, 2):
        duel = f"env.agent={PROGRAMS}:duel", "env.roles=[attacker,defender]", "schedule.steps=1", f"rounds={rounds}"
        run = smoke(tmp_path, *SMALL, *duel)
    trained = {(row["policy"], row["round"]) for row in run.metrics if row.get("grad_norm")}
    assert trained == {(role, number) for role in ("attacker", "defender") for number in (1, 2)}
    assert {folder.name for folder in (run.path / "adapters").iterdir()} == {"attacker", "defender"}
