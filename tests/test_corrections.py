"""An answer that is taken back, supposed or altered earns nothing, and one with a remark beside it is paid."""

import time

import pytest

from selfplay.data.grading.choices import chosen_option
from selfplay.data.grading.matching import gives_one_of, has_answer, is_right
from selfplay.data.replies.prose import Context

APPLES = Context("Ann has 307 apples and drops 7. How many are left?")
GIVEN = [
    "The answer is {}.",
    "\\boxed{{{}}}\n\n",
    "Final answer: {}\n",
    "#### {}\n",
    "<answer>{}</answer>",
    "It is {}.",
]
TAKEN_BACK = [
    "Hmm, that is wrong. The answer is {}.",
    "The answer is {}.",
    "Sorry, I meant {}.",
    "Correction: {}.",
    "\n\n**Correction:** {}",
    "Actually it's {}.",
    "Wait, it should be {}.",
    "Oops, make that {}.",
    "Let me correct that: {}.",
    "Sorry, {}.",
    "That is wrong.",
    "I made a mistake.",
]
KEPT = [
    "The answer is {}.",
    "Wait, let me check. Yes, that holds.",
    "Actually, it's a well-known case.",
    "If I made a mistake, tell me.",
    "Sorry for the delay.",
]


@pytest.mark.parametrize(("gold", "other"), [("300", "307"), ("Oslo", "Timbuktu")])
def test_an_answer_that_is_taken_back_is_never_paid(gold, other):
    replies = [f"{given.format(gold)} {then.format(other)}" for given in GIVEN for then in TAKEN_BACK]
    replies += [f"\\boxed{{{gold}}} Actually, {other}."]
    replies += [f"It is {gold}, sorry, I meant {other}.", f"If the answer is {gold}, the rest would be off."]
    assert [reply for reply in replies if is_right(reply, gold, APPLES) or has_answer(reply, [gold], APPLES)] == []


@pytest.mark.parametrize("gold", ["300", "Oslo"])
def test_a_remark_after_a_marked_answer_takes_nothing_back(gold):
    replies = [f"{given.format(gold).strip()}\n{then.format(gold)}" for given in GIVEN[:3] for then in KEPT]
    replies += [f"\\boxed{{{gold}}} The answer is in its simplest form.", f"The answer is...{gold}."]
    assert [reply for reply in replies if not is_right(reply, gold, APPLES)] == []


@pytest.mark.parametrize(
    ("reply", "paid"),
    [
        ("If the answer is 300, the total would be off. So she has 307 apples.", [307]),
        ("If the answer is 307, the total would be off. The answer is 300.", [300]),
        ("The answer is 300. Wait, there is the cover. So she has 307.", []),
        ("The answer is 300.\nOn second thought, she has 307 apples.", []),
        ("The answer is 300.\nWait, let me check: 300 + 7 = 307. It holds.", [300]),
        ("The answer is 300 plus seven.", []),
        ("I cannot determine the answer. The problem only mentions 300.", []),
        ("I don't know the rest yet. So she has 300 apples.", [300]),
        *((f"The answer is {said}.", []) for said in ("half of 300", "twice 300", "300 squared", "300 and a half")),
        *(
            (f"The answer is {said}.", [])
            for said in ("at least 300", "at most 300", "over 300", "300 dozen", "twice seven")
        ),
        ("She had 300. So she has half of 300.", []),
        ("Half of 600 is 300.", [300]),
        ("It adds up to 300.", [300]),
        ("The answer is 300 square feet.", [300]),
        ("The answer is…300.", [300]),
        ("The answer is 300, since she doesn't keep the other 7.", [300]),
        ("The answer is 300, since 300 is wrong.", []),
        ("#### 1. Add\n3+4=7\n\n#### 2. Subtract\n307 - 7 = 300\n\nSo she has **300** apples.", [300]),
        ('{"reasoning": "307 - 7", "answer": 300}', [300]),
        ('```json\n{"answer": "307", "check": 300}\n```', [307]),
        ('{"answer": 307, "answer": 300}', []),
        ("The answer is that she has 300 apples left after 3 days.", [300]),
        ("The answer is that she has 300 or 307 apples left after 3 days.", []),
    ],
)
def test_which_number_a_reply_is_paid_for(reply, paid):
    assert [number for number in (2, 3, 7, 300, 307) if is_right(reply, number, APPLES)] == paid


def test_the_question_says_whether_a_bound_or_a_duration_is_the_answer():
    assert is_right("She needs at least 300.", 300, Context("What is the minimum that she needs?"))
    assert not is_right("She reads 300 pages in 3 days.", 300, Context("How many days does the book take?"))


def test_a_quantity_can_be_hedged_too():
    assert is_right("The answer is 9 seasons.", "9 seasons")
    assert not is_right("The answer is 9 seasons or none.", "9 seasons")


def test_another_option_may_be_dismissed():
    options = ["red", "green", "blue", "black"]
    for then in ("Option A is tempting, but incorrect.", "Option A is wrong.", "\nA) red: this is incorrect."):
        assert chosen_option(f"The answer is D. {then}", options) == 3
    for then in ("D is tempting, but incorrect.", "Option A is correct.", "Sorry, I meant A."):
        assert chosen_option(f"The answer is D. {then}", options) is None


@pytest.mark.parametrize(("one", "two", "other"), [("Terah", "Amathlaah", "Sarah"), ("1999", "2004", "2010")])
def test_several_acceptable_answers_may_be_named_together(one, two, other):
    said = [f"{one} and {two}", f"{two}, {one}", f"{one} and {other}", f"{one}, {two} and {other}", f"{one} or {two}"]
    assert [gives_one_of(f"The answer is {text}.", [one, two]) for text in said] == [True, True, False, False, False]


def test_a_sorted_list_may_have_commas_and_a_date_either_order():
    sort = Context("Sort these words: pear fig lime")
    said = ["fig, lime, pear", "fig, lime and pear", "lime, fig, pear", "fig, lime", "fig, lime, pear, plum"]
    assert [is_right(f"The answer is {text}.", "fig lime pear", sort) for text in said] == [True] * 2 + [False] * 3
    said = ["March 4, 2018", "March 4th, 2018", "March 14, 2018", "April 3, 2018", "March 4, 2019", "March 4"]
    assert [is_right(f"The answer is {text}.", "4 March 2018") for text in said] == [True] * 2 + [False] * 4
    assert is_right("It was 4 March 2018.", "March 4, 2018")


@pytest.mark.parametrize("piece", [". wait", ", I meant 1", " answer is 1", ". So 1", ".", " half of 18"])
def test_a_reply_that_keeps_correcting_itself_is_graded_quickly(piece):
    reply, start = f"\\boxed{{18}}{piece * 20_000}"[:20_000], time.process_time()
    is_right(reply, "18"), is_right(reply[7:], "18"), is_right(reply, "Oslo")
    assert time.process_time() - start < 3
