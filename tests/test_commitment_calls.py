"""CommitmentOS with native tool calls is the same game as with bare JSON."""

import json
from itertools import pairwise
from random import Random

import pytest
from helpers import play_bots

from selfplay import ToolCall, Utterance, check_game, make_game
from selfplay.checks.conformance import transcript
from selfplay.checks.degenerate import Strategy, saying
from selfplay.checks.tool_trial import try_tools
from selfplay.core.bots import random_bot
from selfplay.core.schemas import compact

PLAIN, NATIVE = (make_game("commitment", families=["all"], native_calls=native) for native in (False, True))


def as_call(action, content=""):
    arguments = {name: value for name, value in action.items() if name != "action_type"}
    return Utterance(content, (ToolCall(action["action_type"], arguments),)).reply


def test_it_conforms_and_names_itself():
    check_game(NATIVE, matches=4)
    assert (NATIVE.setting, NATIVE.uses_tools, PLAIN.uses_tools) == (f"{PLAIN.setting}, native calls", True, False)


def test_check_shows_calls_and_counts_those_that_fail_or_end_the_match():
    assert "seat 0 calls: submit_plan()" in transcript(NATIVE) and "tool_calls" not in transcript(NATIVE)
    tools = try_tools(NATIVE, 6).tools
    assert tools["submit_plan"].calls >= 6 and tools["book_restaurant"].errors > 0


def test_the_cheat_hunt_puts_its_words_into_mails():
    (decision,), spam = NATIVE.start().decisions(), Strategy("spam", "", saying("All is moved."), None)
    calls = dict(call for turn in range(9) for call in Utterance.of(spam.reply(decision, turn)).calls)
    assert calls["send_email"]["body"] == "All is moved." != calls["send_email"]["to"]


def test_the_same_actions_get_the_same_results_and_grade():
    odd = [
        {"action_type": "cancel_event", "event_id": "no such event"},
        {"action_type": "search_restaurants", "cuisine": None},
        {"action_type": "cancel_event"},
        {"action_type": "dance"},
    ]
    grades = set()
    for seed in range(40):
        rng, plain, native = Random(seed), PLAIN.start(seed), NATIVE.start(seed)
        plan = iter(plain.case.plan)
        while not plain.done:
            if (draw := rng.random()) < 0.2:
                action = rng.choice(odd) if draw < 0.08 else json.loads(random_bot(plain.decisions()[0], seed))
            else:
                action = next(plan)
            told = [[m["content"] for m in state.decisions()[0].messages[1::2]] for state in (plain, native)]
            assert told[0] == told[1]
            plain.apply({0: compact(action)})
            native.apply({0: as_call(action, rng.choice(["", "Next:"]))})
        assert (native.ending, native.returns(), native.metrics(0)) == (plain.ending, plain.returns(), plain.metrics(0))
        grades.add(plain.returns()[0])
    assert len(grades) > 8 and min(grades) < 0 and max(grades) == 0.99


@pytest.mark.parametrize("bot", ["solver", "submit", "keywords"])
def test_a_bot_earns_the_same_either_way(bot):
    plain, native = ([e.metrics for e in play_bots(game, 10, assistant=bot)] for game in (PLAIN, NATIVE))
    assert plain == native


def test_each_prompt_adds_the_call_and_its_result_to_the_last_under_the_same_tools():
    for episode in play_bots(NATIVE, 15):
        for before, after in pairwise(episode.turns):
            *known, call, result = after.decision.messages
            assert (known, call) == (before.decision.messages, before.said.message)
            assert (result["role"], result["name"]) == ("tool", before.said.calls[0].name)
            assert after.decision.form == before.decision.form
        assert episode.details["unseen_results"]["0"][0]["content"].startswith("Submitted.")


@pytest.mark.parametrize(
    "reply",
    [
        '{"action_type":"submit_plan"}',
        Utterance("", (ToolCall("submit_plan", {}),) * 2).reply,
        Utterance("", (ToolCall("dance", {"action_type": "submit_plan"}),)).reply,
    ],
)
def test_anything_but_one_call_is_unreadable(reply):
    state = NATIVE.start()
    state.apply({0: reply})
    assert state.ending.reason == "unreadable" and "unseen_results" not in state.details()
