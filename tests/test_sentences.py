"""An answer in an ordinary sentence is paid, in any script. A denial, a hedge or a list is not."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfplay.data.grading.choices import chosen_option
from selfplay.data.grading.matching import exact_match, has_answer, is_right
from selfplay.data.replies.numbers import plain_value
from selfplay.data.replies.prose import Context, Phrases, contains, phrase_words

seeded = settings(max_examples=150, derandomize=True, deadline=None)

STATED = [
    "It was {}.",
    "I'd say {}!",
    "{} is the right one.",
    "Sure! It is **{}**.",
    "Yes, it's {}, I think.",
    "The answer is {} because nothing else fits.",
    "The answer is {}. Nothing else fits here.",
    "I looked at all of it.\nSo we get {}.\nI hope this helps!",
    "Ответ: {}",
    "答案是{}。",
    "La réponse est {}.",
]
MARKED_UP = [
    "**{}**",
    "_{}_",
    "`{}`",
    "```text\n{}\n```",
    "# {}",
    "> {}",
    '"{}"',
    "«{}»",
    "<b>{}</b>",
    "**Answer**: *{}*.",
    "**The answer is {}.**",
    "__Final answer:__ {}",
    "### Answer\n\n{}",
    "<think>It is {1}.</think>\n\n{0}\n",
    "<answer>\n```\n{}\n```\n</answer>",
]
NOT_STATED = [
    "It was {1}.",
    "It is not {0}.",
    "It isn't {0}.",
    "It can't be {0}.",
    "The answer is not {0}.",
    "I don't think the answer is {0}.",
    "I doubt that it is {0}.",
    "{0} is wrong.",
    "{0} is not the answer.",
    "Anything but {0}.",
    "It is {1}, not {0}.",
    "It is not {0}, it is {1}.",
    "It is {0}. No, that is wrong.",
    "~~{0}~~",
    r"It is not \boxed{{{0}}}.",
    "Это не {0}.",
    "不是{0}。",
    "{0} or {1}",
    "It is {1} or {0}.",
    "It is **{0}** or {1}.",
    "The answer is {0}, or maybe {1}.",
    "The answer is {0}. Or {1}.",
    "The answer is {0} (or {1}).",
    "It is {1}. It is {0}.",
    "Maybe {1}. Maybe {0}.",
    "It is {0}, it is {1}.",
    "{0}. No wait, {1}.",
    "{0} vs {1}",
    "It could be {1}, but it could be {0}.",
    "{1}, {0}",
    "{0} {1}",
    "{0} and {1}",
    "{0}/{1}",
    "{1}\n{0}",
    "- {0}\n- {1}",
    "1. {1}\n2. {0}",
    "{0} или {1}",
    "{1}或{0}",
    "<think>{0}",
]
PAIRS = [("Oslo", "Bern"), ("18", "7"), ("Нижний Новгород", "Тверь"), ("北京", "上海"), ("2024-01-05", "2023-02-06")]


def among(*golds, question="", closed=False):
    return Context(question, Phrases(map(phrase_words, golds)), closed)


@pytest.mark.parametrize(
    ("gold", "other"),
    [*PAIRS, ("-5", "5"), ("$3:45$", "$4:15$"), ("四次", "三次"), (r"\frac{\pi}{2}", r"\pi"), ("5 km", "6 km")],
)
def test_a_sentence_is_paid_for_the_answer_that_it_states(gold, other):
    replies = [form.format(gold, other) for form in (*STATED, *MARKED_UP)]
    assert [reply for reply in replies if not is_right(reply, gold) or is_right(reply, other)] == []
    assert [reply for reply in replies if not has_answer(reply, [gold], among(gold, other))] == []
    assert [form for form in MARKED_UP if not exact_match(form.format(gold, other), gold)] == []


@pytest.mark.parametrize(("gold", "other"), PAIRS)
def test_a_denial_or_a_hedge_is_never_paid(gold, other):
    replies = [form.format(gold, other) for form in NOT_STATED]
    assert [reply for reply in replies if is_right(reply, gold)] == []
    assert [reply for reply in replies if has_answer(reply, [gold], among(gold, other))] == []


@pytest.mark.parametrize(("named", "other"), [("B", "C"), ("dark blue", "green"), ("(B) dark blue", "(C) green")])
def test_a_choice_is_stated_like_any_answer(named, other):
    options = ["red", "dark blue", "green", "blue"]
    assert [form for form in (*STATED, *MARKED_UP) if chosen_option(form.format(named, other), options) != 1] == []
    assert [form for form in NOT_STATED if chosen_option(form.format(named, other), options) == 1] == []


@pytest.mark.parametrize(
    "reply",
    [
        "She sells 16 - 3 - 4 = 9 eggs.\nShe makes 9 * 2 = $<<9*2=18>>18 every day.",
        "She has 9 left, so she makes $18 every day, so the answer is **18**.",
        "1. She keeps 9 eggs.\n2. Each brings $2.\n\nShe makes **$18** from 9 eggs.",
        "That leaves 9. In all she makes 18 dollars from the 16 eggs.",
        "She makes $18 (9 eggs at $2), because 9 * 2 is that.",
        "The pay for 9 eggs is 18.",
        "We have\n\\[\n9 \\times 2 = 18\n\\]",
        "The answer is 18. She sells 9 eggs.",
        "It is 18, not 9.",
        "She sells 9 eggs at $2 each, making $18.",
        "She makes $18. This is because she sells 9 eggs.",
        "The answer is 18 dollars from 9 eggs.",
        "Осталось 9 яиц. Значит, она получает 18 долларов.",
        "她还剩9个。所以她每天赚18美元。",
    ],
)
def test_a_worked_solution_is_paid_for_its_result_alone(reply):
    context = Context("Hens lay 16 eggs, she uses 3 and 4, and sells the rest at $2. What does she make?")
    assert [number for number in (2, 3, 4, 9, 16, 18) if is_right(reply, number, context)] == [18]


def test_a_formula_can_be_denied_too():
    replies = [r"It is $\sqrt{8}$.", r"It is not $\sqrt{8}$.", r"$\sqrt{8}$ is wrong.", r"$\sqrt{8}$ or else"]
    assert [is_right(reply, r"2\sqrt{2}") for reply in replies] == [True, False, False, False]


def test_a_class_or_a_yes_may_be_part_of_a_longer_sentence():
    assert is_right("This is a positive review.", "positive", among("positive", "negative", closed=True))
    assert is_right("No, ice is not hot.", "no") and not is_right("No idea.", "no")


def test_an_answer_inside_a_longer_one_or_in_the_repeated_question_is_not_stated():
    question = "Who keeps the light of York, at 5 Quay Road?"
    for reply in ("It was New York.", "York Minster", "It is the Duke of York.", "York, Maine", question):
        assert not is_right(reply, "York", Context(question))
    assert not is_right("It was May 2018.", "2018", among("May 2018", "2018"))
    assert is_right("Orla Venn keeps the light.", "Orla Venn", Context(question))
    assert is_right("It was the Sun.", "Sun") and is_right("Sun", "the Sun")


def test_contains_pays_a_mention_beside_other_things_but_no_second_guess():
    places = among("Rome", "Italy", "Oslo", "Bern", "it", question="What is the capital of Italy?")
    assert has_answer("Many would call Rome the heart of Italy, and it is.", ["Rome"], places)
    assert not has_answer("Rome x Oslo x Bern x Oslo", ["Rome"], places)
    assert not has_answer("Lyon, Rome, Nice", ["Rome"])
    classes = among("yes", "no", question="Is it, yes or no?", closed=True)
    assert has_answer("Yes, there is no harm in it.", ["yes"], classes)
    assert not any(has_answer(reply, ["yes"], classes) for reply in ("yes no", "no yes", "yes, well, then no"))


@pytest.mark.parametrize(
    ("text", "phrase", "found"),
    [
        ("всегда", "да", False),
        ("Да.", "да", True),
        ("café", "caf", False),
        ("कमला", "कमल", False),
        ("在东京吗", "东京", True),
    ],
)
def test_words_have_edges_in_any_script(text, phrase, found):
    assert contains(text, phrase) is found


@pytest.mark.parametrize(
    ("reply", "value", "other"),
    [
        ("\u0663\u066b\u0665", "3.5", "35"),
        ("১২", "12", "21"),
        ("๔๒ บาท", "42", "4"),
        ("十二", "12", "2"),
        ("3万5千", "35000", "3"),
        ("1,5 млн рублей", "1500000", "1.5"),
        ("2 लाख", "2,00,000", "2"),
        ("7억 원", "700000000", "7"),
        ("4 Millionen", "4 million", "4"),
        ("5千米", "5", "5000"),
        ("5 miles", "5", "5000"),
        ("Это 70 000 рублей.", "70000", "70"),
        ("3,5", "3.5", "5"),
    ],
)
def test_digits_and_scales_of_other_scripts(reply, value, other):
    assert is_right(reply, value) and not is_right(reply, other)


def test_a_scale_that_the_question_asks_in_is_a_unit():
    assert is_right("5万人", "5", Context("有多少万人?")) and is_right("5 million", "5", Context("How many million?"))


@seeded
@given(st.integers(1, 9999), st.integers(0, 9999), st.integers(0, 9999))
def test_scales_add_up(high, middle, low):
    assert plain_value(f"{high}亿{middle}万{low}") == high * 10**8 + middle * 10**4 + low


PIECES = [*"\n.,=*$(", " or ", " is ", "So ", "not ", " and ", "Answer: ", " because ", "万", "十", "maybe ", " "]


@seeded
@given(st.lists(st.sampled_from([*PIECES, " Oslo", " Bern", " Oslo", " Bern", " B", " (A)"]), max_size=12))
def test_no_reply_is_paid_for_two_answers(pieces):
    reply, classes = "".join(pieces), among("Oslo", "Bern", closed=True)
    assert not (is_right(reply, "Oslo", classes) and is_right(reply, "Bern", classes))
    assert not (has_answer(reply, ["Oslo"], classes) and has_answer(reply, ["Bern"], classes))
    assert chosen_option(reply, ["Oslo", "Bern"]) in (0, 1, None)


@seeded
@given(st.lists(st.sampled_from([*PIECES, " 18", " 7", " 18", " 7"]), max_size=10))
def test_no_reply_is_paid_for_two_numbers(pieces):
    assert not (is_right("".join(pieces), 18) and is_right("".join(pieces), 7))


@pytest.mark.parametrize("piece", ["Oslo ", "not ", "*a ", "1 ", "1万", "so 1, ", "(", "is 5. ", "\n", "A "])
def test_a_reply_that_repeats_itself_is_graded_quickly(piece):
    reply, start = f"Oslo {piece * 10_000} Oslo"[:20_000], time.process_time()
    is_right(reply, "Oslo"), is_right(reply, "18"), has_answer(reply, ["Oslo"]), chosen_option(reply, ["Oslo", "Bern"])
    assert time.process_time() - start < 3
