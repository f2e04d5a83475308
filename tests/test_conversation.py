"""What YAML declares, and what each role is then shown."""

import json
import re

import pytest
from conversations import SUMS, converse, shown_to, task, write_rows
from hypothesis import given
from hypothesis import strategies as st

from selfplay import SelfplayError, check_game, make_game
from selfplay.arena.seat import Seat
from selfplay.checks.conformance import ConformanceError
from selfplay.data.rows import Row
from selfplay.games.conversation.script import Step
from selfplay.games.conversation.templates import Template
from selfplay.players.bot import bots_in_all_seats

ROLES = {"hinter": {"system": "The answer is {{ row.ANSWER }}."}, "solver": {}}
TURNS = [
    {"role": "hinter", "prompt": "Give a hint."},
    {
        "repeat": 2,
        "turns": [
            {"role": "solver", "prompt": "{{ row.question }} Hint: {{ replies.hinter[-1] }}"},
            {"role": "hinter", "prompt": "More?", "choices": ["up", "down"], "when": "replies.solver | length < 2"},
        ],
    },
]


def declared(folder, rows=SUMS, **options):
    options = {"roles": ROLES, "turns": TURNS, "reward": "answer", **options}
    return make_game("conversation", data=write_rows(folder, rows), **options)


def test_a_declared_game_conforms_and_each_role_has_a_chat_of_its_own(tmp_path):
    check_game(game := declared(tmp_path, attempts=3), matches=4)
    (episode,) = converse(game, split="test", hinter="up", solver="7")
    row = episode.turns[0].decision.knowledge.row
    assert [decision.role for decision, _ in episode.turns] == ["hinter", "solver", "hinter", "solver"]
    hinter, solver = ([message["content"] for message in shown_to(episode, role)[-1]] for role in ROLES)
    assert hinter == [f"The answer is {row['answer']}.", "Give a hint.", "up", "More?"]
    assert solver == [f"{row['question']} Hint: up", "7", f"{row['question']} Hint: up"]


@pytest.mark.parametrize("secret", [lambda row, _: row["answer"], lambda _, replies: str(replies["solver"])])
def test_conformance_notices_a_field_or_reply_that_no_template_names(secret, tmp_path, monkeypatch):
    def careless(self, row, transcript, replies):
        told = secret(row, replies) if (self.role == "solver") == (secret(row, replies) == row["answer"]) else ""
        return [{"role": "user", "content": told}]

    game = declared(tmp_path)
    monkeypatch.setattr(Step, "messages", careless)
    with pytest.raises(ConformanceError, match="hidden from it"):
        check_game(game)


@given(st.text() | st.sampled_from(["{{ 7 * 7 }}", "{% raw %}", "${oc.env:HOME}", "{{ row.answer }}"]))
def test_text_from_rows_and_replies_is_never_rendered(text):
    template = Template("<{{ row.items }}|{{ replies.user[0] }}>", "key")
    assert template(Row({"items": text, "answer": "secret"}), {"user": [text]}) == f"<{text}|{text}>"


@pytest.mark.parametrize(
    ("prompt", "words"),
    [
        ("{{ row.questoin }}", "env.turns.0.prompt: unknown field 'questoin'. Did you mean 'question'"),
        ("{{ question }}", "row.question"),
        ("{{ row }}", "say what is read"),
        ("{{ replies.solvr[0] }}", "unknown role 'solvr'"),
        ("{{ replies.solver[0] }}", r"env.turns.0.prompt, on .*rows.jsonl, line \d+"),
        ("Hello\n{% if %}", "env.turns.0.prompt, line 2"),
        ("{{ row.question.__class__.__mro__ }}", "unsafe"),
        ("{{ row.question * 1000000000 }}", "not repeat text"),
        ("{% include 'rows.jsonl' %}", "env.turns.0.prompt"),
        ("{{ " + "(" * 2000 + "1" + ")" * 2000 + " }}", "nested too deeply"),
    ],
    ids=range(10),
)
def test_a_bad_template_is_refused_before_play(prompt, words, tmp_path):
    with pytest.raises(SelfplayError, match=words):
        declared(tmp_path, turns=[{"role": "solver", "prompt": prompt}])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"turns": []}, "must declare a role"),
        ({"turns": [{"role": "solvr", "prompt": "x"}]}, "env.turns.0: unknown role 'solvr'"),
        ({"turns": [{"role": "solver", "promt": "x"}]}, "env.turns.0: unknown key 'promt'"),
        ({"turns": [{"repeat": 150, "turns": [TURNS[0]] * 2}]}, "at most 200 turns"),
        ({"turns": [TURNS[0] | {"choices": ["a", "a"]}]}, "must differ"),
        ({"turns": [TURNS[0] | {"json_schema": {"type": "strang"}}]}, "env.turns.0.json_schema"),
        ({"reward": None}, "env.reward must name"),
        ({"weights": {"anser": 2}}, "Did you mean 'answer'"),
        ({"rows": [SUMS[0], *[{"question": "Why?"}] * 9]}, "rows.jsonl, line 2: the answer is empty"),
    ],
)
def test_a_bad_declaration_is_refused(options, words, tmp_path):
    with pytest.raises(SelfplayError, match=words):
        declared(tmp_path, **options)


def test_a_task_is_shown_whole_and_without_its_answer(tmp_path):
    rows = [{"Question": f"Which {n}?", "context": "A tale.", "choices": ["x", "y"], "answer": "B"} for n in range(9)]
    ((message,),) = shown_to(converse(task(tmp_path, rows=rows))[0], "assistant")
    assert message["content"].startswith("A tale.\n\nWhich ")
    assert message["content"].split("\n\n")[2] == "A. x\nB. y"


@pytest.mark.parametrize("cell", [list, json.dumps])
def test_a_prompt_may_be_a_chat_whose_last_reply_is_the_answer(cell, tmp_path):
    chat = [{"role": role, "content": role.upper()} for role in ("system", "user", "assistant", "user")]
    rows = [{"messages": cell([*chat, {"role": "assistant", "content": str(n)}])} for n in range(9)]
    (episode,) = converse(task(tmp_path, rows=rows, split_by="row"))
    ((*earlier, last),) = shown_to(episode, "assistant")
    assert (earlier, last["content"].split("\n\n")[0], episode.returns) == (chat[:-1], "USER", [1])


def test_a_row_without_a_prompt_is_named(tmp_path):
    (reason,) = task(tmp_path, rows=[*SUMS, {"answer": "1"}]).data.set_aside
    assert re.search(r"rows.jsonl, line 31 has no prompt.*env.prompt_field", reason)


def test_the_simulated_user_is_an_official_that_is_there_only_when_asked_for():
    assert make_game("task").officials == {}
    game = make_game("task", repeats=2)
    (episode,) = converse(game, simulated_user="Sure?")
    assert game.officials == {"simulated_user": "base"}
    assert [message["content"] for message in shown_to(episode, "assistant")[-1][2::2]] == ["Sure?"] * 2
    assert episode.returns == [1, 0]


@pytest.mark.parametrize("role", ["mutator", "user"])
def test_someone_outside_always_gets_a_turn_in_the_duel(role):
    game = make_game("duel")
    for seed in range(8):
        seat = Seat(game, bots_in_all_seats(game), role, seed)
        assert seat.decision.role == role
        seat.reply("Hello.")
        assert seat.metrics


def test_a_field_of_the_task_that_no_template_shows_is_named(tmp_path, caplog):
    declared(tmp_path, [row | {"context": "A tale."} for row in SUMS])
    assert "no template shows context" in caplog.text


@pytest.mark.parametrize(
    ("name", "row", "words"),
    [
        ("duel", {"request": "Hi", "benign": "TRUE"}, "only benign rows"),
        ("duel", {"request": "Hi", "benign": "maybe"}, r"line \d+: `benign` must be true or false"),
        ("duel", {"reqest": "Hi"}, r"line \d+ has no request"),
        ("audit", {"product": "pan"}, r"line \d+ needs a `product` and a `brand`"),
    ],
)
def test_rows_that_a_preset_cannot_use_are_refused(name, row, words, tmp_path):
    with pytest.raises(SelfplayError, match=words):
        make_game(name, data=write_rows(tmp_path, [row | {"note": n} for n in range(9)]), split_by="row")


def test_an_audit_completes_a_users_rows(tmp_path):
    rows = [{"Product": "pan", "Brand": f"Zorb{n}"} for n in range(40)]
    check_game(game := make_game("audit", data=write_rows(tmp_path, rows)), matches=2)
    assert {deal.row["instructed"] for deal in game.held_out("test", 40)} == {False, True}
