"""Matches that wait for outside work, and the form of a reply with calls."""

import json
from concurrent.futures import Future
from threading import Timer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfplay import Decision, Ending, Game, State, Text, ToolCall, Tools, Utterance
from selfplay.arena.arena import Match, play
from selfplay.core.episode import Reply

SCHEMAS = [{"type": "function", "function": {"name": name}} for name in ("look", "pay")]


class Errands(State):
    """After each of three replies the match waits for the future that `send` returns."""

    def __init__(self, game, name, send):
        super().__init__(game, ["agent"])
        self.name, self.send, self.work, self.closed = name, send, None, False

    def ask(self):
        return [Decision(0, "agent", Text(), self.name, lambda name: [{"role": "user", "content": name}])]

    def advance(self, moves):
        self.work = self.send()

    def waiting(self):
        if self.work and self.work.done():
            self.work, self.ending = None, Ending("finished") if self.answered == [3] else None
        return self.work

    def close(self):
        self.closed = True

    def payoffs(self):
        return [1.0]


class ErrandGame(Game):
    name, seats, payoff_range, max_turns = "errands", 1, (0.0, 1.0), 3

    def deal(self, rng, split):
        return None

    def begin(self, deal, seed):
        return Errands(self, "alone", soon)


class Listener:
    name = "listener"

    def __init__(self, on_batch=lambda batches: None):
        self.batches, self.on_batch = [], on_batch

    def answer(self, decisions, seeds):
        self.batches.append([decision.knowledge for decision in decisions])
        self.on_batch(self.batches)
        return [Reply("go") for _ in decisions]


def soon():
    future = Future()
    Timer(0.005, future.set_result, [None]).start()
    return future


def at_once():
    future = Future()
    future.set_result(None)
    return future


def test_a_slow_match_holds_up_no_other():
    game, stuck = ErrandGame(), Future()
    game.patience = 0.01
    player = Listener(lambda batches: len(batches) == 3 and stuck.set_result(None))
    states = [Errands(game, "slow", lambda: stuck), Errands(game, "quick", at_once)]
    episodes = play([Match(state, [player], 0) for state in states])
    assert player.batches == [["slow", "quick"], ["quick"], ["quick"], ["slow"], ["slow"]]
    assert [episode.ending.reason for episode in episodes] == ["finished"] * 2


def test_quick_work_leaves_the_batches_whole():
    game, player = ErrandGame(), Listener()
    game.patience = 60
    play([Match(Errands(game, name, send), [player], 0) for name, send in (("a", soon), ("b", at_once))])
    assert player.batches == [["a", "b"]] * 3


def test_matches_are_closed_when_a_player_fails():
    state = ErrandGame().start()
    with pytest.raises(ZeroDivisionError):
        play([Match(state, [Listener(lambda batches: 1 / 0)], 0)])
    assert state.closed


def test_a_plain_loop_waits_by_itself():
    state = ErrandGame().start()
    while not state.done:
        state.apply({decision.seat: "go" for decision in state.decisions()})
    assert state.answered == [3]


calls = st.builds(ToolCall, st.text(), st.dictionaries(st.text(), st.integers() | st.text(), max_size=3))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.builds(Utterance, st.text(), st.lists(calls, max_size=3).map(tuple)))
def test_an_utterance_survives_as_a_reply_and_its_spelling_makes_no_call(said):
    assert Utterance.of(said.reply) == said
    assert Utterance.of(Utterance(said.reply).reply) == Utterance(said.reply, ())


@pytest.mark.parametrize(
    ("options", "readable"),
    [({}, "012"), ({"calls": "required"}, "12"), ({"calls": "none"}, "0"), ({"parallel": False}, "01")],
)
def test_the_form_says_how_many_calls_a_reply_may_make(options, readable):
    form, call = Tools.of(SCHEMAS, Text(), **options), {"name": "look", "arguments": {}}
    replies = [json.dumps({"content": "Done.", "tool_calls": [call] * count}) for count in range(3)]
    assert "".join(str(count) for count, reply in enumerate(replies) if form.read(reply)) == readable
