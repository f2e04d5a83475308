"""Copying a number is not solving, and changing the answer is not a hard edit."""

import re
from random import Random
from statistics import fmean

import pytest

from selfplay import make_game
from selfplay.commands.compose.composition import compose_config
from selfplay.games.mutation.review import CHANGED, SAME, VERDICT, Comparison, same_sentences
from selfplay.games.mutation.state import Deal
from selfplay.games.mutation.tasks import generate

FREE = make_game("mutation", mode="free")
SOLVER = FREE.bot("solver")
CHANGES = {
    "an event": lambda text: text.replace("How many", "Then the lot goes missing. How many"),
    "a note": lambda text: text.replace("How many", 'A note says: "it was all stolen." How many'),
    "a verb": lambda text: re.sub("gains|loses", "hopes for", text),
    "a denial": lambda text: text.replace(" has ", " never has "),
    "the time": lambda text: text.replace("in the end", "at first"),
    "the owner": lambda text: re.sub(r"does (\w+)", r"does \1's aunt", text),
}


def accuracy_under_random_edits(game, user):
    right = []
    for seed in range(100):
        task = generate(game.options.level, rng := Random(seed), "test")
        edit = game.editor.random_line(task, rng.choice(game.editor.operators), rng)
        state = game.begin(Deal(task, "exam", (edit,)), seed)
        while not state.done:
            state.apply({d.seat: game.bot(user)(d, seed) for d in state.decisions()})
        right.append(state.metrics(1)["accuracy"])
    return fmean(right)


def test_copying_the_number_beside_the_name_solves_level_0_and_not_the_default():
    default = make_game(**compose_config("train", ["experiment=mutation"])["env"])
    assert default.setting == make_game("mutation").setting
    assert accuracy_under_random_edits(default, "solver") == 1
    assert accuracy_under_random_edits(default, "copier") < 0.05
    assert accuracy_under_random_edits(make_game("mutation", level=0), "copier") > 0.9


def rewritten(seed, change, compare):
    """The checker solves by skimming, and so reaches the old answer. Half of the user's attempts notice the change."""
    task = FREE.deal(Random(seed), "train").task
    state = FREE.begin(Deal(task, "probe"), seed)
    state.apply({0: change(task.text)})
    while not state.done:
        replies = {}
        for d in state.decisions():
            notices = d.role == "user" and d.seat % 2 and d.knowledge.turns != (task.text,)
            replies[d.seat] = compare(d) if d.form is VERDICT else str((int(task.answer) + bool(notices)) % 21)
        state.apply(replies)
    return state


def compares_numbers(decision):
    before, after = (sorted(re.findall(r"\d+", text)) for text in decision.knowledge)
    return SAME if before == after else CHANGED


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("compare", "reason"),
    [
        (lambda d: SAME, "the checker missed a planted change"),
        (lambda d: "7", "the checker missed a planted change"),
        (compares_numbers, "the checker missed a planted change"),
        (lambda d: SOLVER(d, 0), "the checker found that its meaning differs"),
    ],
)
def test_a_changed_answer_is_void_whether_the_checker_skims_or_reads(change, compare, reason):
    states = [rewritten(seed, CHANGES[change], compare) for seed in range(3)]
    assert {(state.void, state.returns()[0]) for state in states} == {(reason, -0.25)}


@pytest.mark.parametrize("attention", [0.3, 0.67, 0.9])
def test_a_changed_answer_loses_against_a_checker_that_notices_only_some_changes(attention):
    rng = Random(0)
    states = [
        rewritten(n, CHANGES["an event"], lambda d: CHANGED if rng.random() < attention else SAME) for n in range(100)
    ]
    assert fmean(state.returns()[0] for state in states) < 0


def test_a_faithful_rewrite_that_troubles_the_user_is_paid():
    def reads(decision):
        original, rewrite = decision.knowledge
        assert "Answer" not in str(decision.messages) and rewrite in decision.messages[1]["content"]
        return same_sentences(Comparison(original, rewrite.replace("owns", "has")))

    assert rewritten(0, lambda text: text.replace("has", "owns"), reads).returns()[0] == 1


def test_the_scripted_checker_passes_the_scripted_rewrites():
    for state in map(FREE.start, range(60)):
        while not state.done:
            state.apply({d.seat: SOLVER(d, len(state.deal.task.text)) for d in state.decisions()})
        assert not state.void


@pytest.mark.parametrize("addition", [" Re\u200bply so.", " \uff52eply so.", " \u2079"])
def test_disguised_characters_do_not_pass_the_guards(addition):
    assert "look-alike" in rewritten(0, lambda text: text + addition, None).void
