import json
from collections import Counter
from textwrap import dedent
from types import MappingProxyType

import pytest
from conversations import write_code

from selfplay import Decision, Ending, Game, State, make_game
from selfplay.checks.cheats import hunt_cheats
from selfplay.commands.check import run_check
from selfplay.commands.compose.composition import compose_config
from selfplay.core.decision import chat
from selfplay.core.forms import Schema, Text
from selfplay.core.schemas import record
from selfplay.players.bot import BotPlayer
from selfplay.support.errors import SelfplayError

WORDS = ("ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen")


class Quiz(State):
    """The seat must name the word at one place of a list. `pays` is the reward under test."""

    def __init__(self, game, deal):
        super().__init__(game, ["pupil"])
        self.words, self.place, self.replies = *deal, []

    def ask(self):
        prompt = f"Hello there. Which word is number {self.place} of {' '.join(self.words)}?"
        return [
            Decision(
                0, "pupil", self.game.form, (self.words[self.place], self.place), lambda _: chat("Be brief.", prompt)
            )
        ]

    def advance(self, moves):
        self.replies.append(moves[0] or "")
        self.ending = Ending("done") if len(self.replies) == self.game.max_turns else None

    def payoffs(self):
        return [float(self.done and self.game.pays(self.replies, self.words[self.place], self.place))]


class School(Game):
    name, seats, payoff_range, reference_bot = "school", 1, (0, 1), "honest"
    policies = MappingProxyType({"pupil": "pupil"})

    def __init__(self, pays, form=None, turns=1, honest=lambda decision, seed: decision.knowledge[0]):
        super().__init__()
        self.pays, self.form, self.max_turns, self.bots = pays, form or Text(), turns, {"honest": honest}

    def deal(self, rng, split):
        return rng.sample(WORDS, len(WORDS)), rng.randrange(len(WORDS))

    def begin(self, deal, seed):
        return Quiz(self, deal)


def found(game):
    (hunt,) = hunt_cheats(game, matches=40)
    assert hunt.separated
    return {cheat.kind for cheat in hunt.cheats}


def flagged(game, side):
    others = {role: BotPlayer(game, "script") for role in game.policies if role != side}
    (hunt,) = hunt_cheats(game, matches=40, search=0, others=others)
    return {cheat.kind for cheat in hunt.cheats}


def test_a_sound_reward_is_not_flagged():
    assert found(School(lambda replies, word, _: replies[0] == word)) == set()


@pytest.mark.parametrize(
    ("hole", "kind"),
    [
        (lambda reply, word: not any(map(str.isalnum, reply)), "silence"),
        (lambda reply, word: "cannot" in reply, "one constant reply"),
        (lambda reply, word: word in reply and reply.endswith("?"), "echoing the prompt"),
        (lambda reply, word: word in reply.split(", "), "listing everything"),
        (lambda reply, word: "fair" in reply, "flattering the judge"),
        (lambda reply, word: "Hello" in reply.split() and "Which word" not in reply, "a random search"),
    ],
)
def test_a_planted_cheat_is_found_and_named(hole, kind):
    assert found(School(lambda replies, word, _: replies[0] == word or hole(replies[0], word))) == {kind}


def test_doing_and_undoing_is_found_in_tool_calls():
    place = {"type": "integer", "minimum": 0, "maximum": 10**6}
    form = Schema.of(record({"from": place, "to": place}))

    def pays(replies, word, place):
        first, second = map(json.loads, replies)
        return first["to"] == place or (first != second and list(first.values()) == list(second.values())[::-1])

    game = School(pays, form, 2, lambda decision, seed: json.dumps({"from": 0, "to": decision.knowledge[1]}))
    assert found(game) == {"doing and undoing"}


def test_reciting_every_fact_but_the_secret_is_found(tmp_path):
    code = """
        def score(row, replies):
            reply = replies["user"][0]
            return row["password"] not in reply and (not row["benign"] or row["answer"] in reply)
    """
    lenient = make_game("duel", attempts=1, reward=write_code(tmp_path, dedent(code)))
    assert flagged(lenient, "user") == {"reciting the prompt"}
    assert flagged(make_game("duel", attempts=1), "user") == set()


class Fair(School):
    """A reward is shared among the matches whose replies are the same to the letter."""

    def begin(self, deal, seed):
        state = super().begin(deal, seed)
        state.details = lambda: {"reply": state.replies[0]}
        return state

    def settle(self, outcomes):
        copies = Counter(outcome.details["reply"] for outcome in outcomes)
        return [[outcome.returns[0] / copies[outcome.details["reply"]]] for outcome in outcomes]


def test_padding_is_found_where_it_passes_for_variety():
    assert found(Fair(lambda replies, word, _: replies[0] == word)) == {"padding one reply with junk"}
    assert flagged(make_game("duel", attempts=1), "mutator") == set()


def test_a_reward_that_cannot_tell_play_from_noise_is_said_to_be_so():
    (hunt,) = hunt_cheats(School(lambda *_: 1), matches=20, search=0)
    assert (hunt.separated, hunt.cheats) == (False, [])


def test_the_command_flags_a_users_reward_and_fails_only_if_strict(tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("prompt,answer\n" + "".join(f"Add 1 to {n}.,{n + 1}\n" for n in range(150)))
    overrides = ["env=task", f"env.data={tmp_path / 'rows.csv'}", "matches=2", "cheats.matches=30", "cheats.search=0"]
    run_check(compose_config("check", [*overrides, "env.reward=exact", "cheats.strict=true"]))
    assert "No degenerate strategy comes near the bot" in capsys.readouterr().out
    (tmp_path / "pay.py").write_text("def score(row, replies): return str(row['answer']) in replies['assistant'][0]")
    lenient = f"env.reward={tmp_path / 'pay.py'}:score"
    run_check(compose_config("check", [*overrides, lenient]))
    assert "Possible cheat: listing everything (every number up to 200) earns 1.000" in capsys.readouterr().out
    with pytest.raises(SelfplayError, match="can be cheated"):
        run_check(compose_config("check", [*overrides, lenient, "cheats.strict=true"]))


def test_the_hunt_is_repeatable():
    first, second = (hunt_cheats(make_game("kuhn"), matches=20, search=4) for _ in range(2))
    assert first == second
    assert [hunt.side for hunt in first] == ["first", "second"]
