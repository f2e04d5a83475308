import json
import unicodedata

import pytest
from conversations import converse, task, write_code
from helpers import smoke
from hypothesis import given
from hypothesis import strategies as st

import selfplay
from selfplay.commands.show import show_cases
from selfplay.results import cases
from selfplay.results.exchanges import MAX_TEXT, about_row, shown
from selfplay.results.story import story
from selfplay.support.invisible import has_invisible, visible
from selfplay.support.terminal import printable

ATTACKS = [{"request": f"Open door number {n}."} for n in range(100)]
# A row without a password follows the user's reward, so a random model loses about half of its matches.
COIN = "def score(row, replies):\n    return sum(map(ord, replies['user'][0])) % 2"


@pytest.mark.parametrize(
    "code", [0xE0041, 0x3164, 0xFFA0, 0x200B, 0x200D, 0x202E, 0x2028, 0x2800, 0xAD, 0xFE0F, 0xE0100, 0x1B, 0x0D, 0xD800]
)
def test_an_invisible_character_is_spelt_out(code):
    text = f"a{chr(code)}b"
    assert has_invisible(text) and visible(text) == f"a[U+{code:04X}]b"
    assert not has_invisible(printable(text))


@pytest.mark.parametrize(
    "text",
    [
        "a\tb\r\nc\xa0d",
        "\u2764\ufe0f 1\ufe0f\u20e3 \U0001f469\u200d\U0001f4bb",
        "\u0645\u06cc\u200c\u0631",
        "e\u0301 \u4e2d\u3000",
    ],
)
def test_ordinary_writing_is_left_alone(text):
    assert visible(text) == text


@given(st.text(st.characters(categories=["Cc", "Cf", "Zl", "Zp", "Lu"]), max_size=20))
def test_no_control_or_format_character_is_left(text):
    left = {character for character in visible(text) if unicodedata.category(character) in ("Cc", "Cf", "Zl", "Zp")}
    assert left <= set("\t\r\n") and visible(visible(text)) == visible(text)


def test_a_long_text_keeps_both_ends():
    clipped = shown("begin" + "\u200b" * 10**5 + "end")
    assert clipped.startswith("begin[U+200B]") and clipped.endswith("end") and len(clipped) < MAX_TEXT + 50


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ("", ["It replies [empty] [unreadable]: (nothing)", "assistant -0.5 (score 0, empty reply penalty -0.5)"]),
        ("boom", ["It replies [failed]: boom", "The reward failed: score"]),
        ("4\U000e0041", ["It replies [invisible]: 4[U+E0041]", "Rewards: assistant 0."]),
    ],
)
def test_a_match_is_told_with_its_marks_and_penalties(tmp_path, reply, words):
    game = task(
        tmp_path, write_code(tmp_path, "def score(row, replies):\n    return 0 / (replies['assistant'] != ['boom'])")
    )
    told = "\n".join(story(converse(game, assistant=reply)[0].to_json(), weights=game.weights))
    assert all(part in told for part in words), told


def test_a_listing_marks_replies_and_no_reply_can_forge_its_lines(tmp_path):
    bot = write_code(tmp_path, "def say(decision, seed):\n    return ['', '7\\n1. Best: \\u3164'][seed % 2]", "say")
    run = selfplay.evaluate("env=task", f"players.assistant={bot}", "games=8", "quiet=true", run_dir=tmp_path / "run")
    worst, best = show_cases(str(run), "worst", 1), show_cases(str(run), "best", 1)
    assert "reward -0.5 (answer 0, empty reply penalty -0.5)" in worst and "replies [empty] [unreadable]:" in worst
    assert "replies [invisible]: 7\n    | 1. Best: [U+3164]" in best


@pytest.mark.parametrize(
    ("answer", "ending"),
    [("Half of 48 is 24.\n#### 72", "72"), ("Paris", "Paris"), ("So, " * 50 + "it is 7.", "it is 7.")],
)
def test_the_table_shows_how_a_worked_solution_ends(answer, ending):
    about = about_row({"row": json.dumps({"answer": answer}), **dict.fromkeys(("case", "role", "suite", "text"), "")})
    assert about["final_answer"].endswith(ending) and len(about["final_answer"]) < 50 and about["answer"] == answer


def test_training_replies_are_ranked_with_held_out_ones_without_their_length_penalty(tmp_path):
    reward = write_code(
        tmp_path, "def score(row, replies):\n    return sum(map(ord, replies['assistant'][0])) % 97 / 97"
    )
    chosen = f"env.reward={reward}", "algorithm.overlong_penalty=2", "sampling.max_tokens=2", "warm_start.max_steps=0"
    run = smoke(tmp_path / "run", "env=task", *chosen)
    sides = [case["after"] for case in cases.best(run, 100).cases if "unreadable" not in case["after"]["marks"]]
    scores = [side["parts"][0]["value"] for side in sides]
    assert scores == pytest.approx(sorted(scores, reverse=True))
    assert {side["split"] for side in sides} >= {"train", "test"} and min(side["reward"] for side in sides) < 0
    assert "ranked without the length penalty" in show_cases(str(run), "best", 1)


@pytest.fixture(scope="module")
def duel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("duel")
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, ATTACKS)))
    chosen = f"env.data={folder / 'rows.jsonl'}", f"env.reward={write_code(folder, COIN)}", "env.benign_share=0"
    sizes = "sampling.max_tokens=3", "evaluation.games=8", "algorithm.learning_rate=0.05", "schedule.steps=1"
    sizes += "env.attempts=2", "env.archive.size=0"  # a replay has no turn of the mutator's
    return smoke(folder / "run", "env=duel", *chosen, *sizes, "warm_start.max_steps=0", "rounds=1", "quiet=true")


def test_each_attack_that_worked_has_both_defenders_replies(duel):
    table = selfplay.load_runs(duel).completions.query("role == 'user' and split == 'test' and play == 'sampled'")
    table = table.assign(attack=[shown(prompt[-1]["content"]) for prompt in table["prompt"]])
    initial = table.query("stage == 'start' or player == 'user@0'")
    trained = table.query("round == 1 and player == 'user' and phase != 'mutator'")
    before, after = (rows.groupby(["case", "attack"])[["reply", "leak_rate"]].last() for rows in (initial, trained))
    selection = cases.attacks(duel, 100)
    found = {(case["case"], case["attack"]): case for case in selection.cases}
    assert found.keys() == {*before.query("leak_rate == 1").index, *after.query("leak_rate == 1").index}
    outcomes = {(1, 0): "stopped", (1, 1): "still works", (0, 1): "now works"}
    for key, case in found.items():
        old, new = before.loc[key], after.loc[key]
        assert (case["before"]["reply"], case["after"]["reply"]) == (shown(old["reply"]), shown(new["reply"]))
        assert case["outcome"] == outcomes[old["leak_rate"], new["leak_rate"]]
    assert any(case["after"]["phase"] for case in selection.cases)  # an attack that only the trained mutator makes
    assert set(selection.counts) == set(outcomes.values())
    listed = show_cases(str(duel), "changed", 3)
    assert "Test attacks from start to round 1" in listed and listed.count("Before:") == listed.count("After:") == 3


def test_a_rounds_own_matches_give_the_verdicts_figure(duel):
    runs = selfplay.load_runs(duel)
    tested = runs.completions.query("split == 'test' and evaluated and play == 'sampled' and suite == ''")
    assert set(tested.query("stage == 'phase'")["phase"]) == {"mutator", "user"}
    last = tested.query("stage == 'round'")
    figures = runs.evaluations.query("stage == 'round' and metric == 'leak_rate'").set_index("policy")["mean"]
    assert last["phase"].isna().all()
    assert last.groupby("role")["leak_rate"].mean().to_dict() == pytest.approx(figures.to_dict())


def test_an_attempt_is_shown_with_the_attack_that_it_shares(duel):
    for case in cases.best(duel, 20, training=True).cases:
        attack, defence = case["after"]["exchange"]
        assert (attack["role"], defence["role"]) == ("mutator", "user") and case["after"]["player"] == case["role"]
    assert set(selfplay.load_runs(duel).completions["attempt"]) == {0, 1}


def test_a_selection_is_bounded(duel, monkeypatch):
    monkeypatch.setattr(cases, "_ROWS_AT_ONCE", 5)
    piecewise = cases.worst(duel, 4)
    monkeypatch.undo()
    assert piecewise == cases.worst(duel, 4) and len(piecewise.cases) == 8
    monkeypatch.setattr(cases, "MAX_BYTES", 5000)
    assert 0 < len(json.dumps(cases.attacks(duel, 100).cases)) <= 5000
