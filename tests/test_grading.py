"""Replies as models write them, against gold answers as data sets write them."""

import logging
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfplay import SelfplayError
from selfplay.data.grading import symbolic
from selfplay.data.grading.choice_columns import gold_option, gold_options
from selfplay.data.grading.choices import chosen_option
from selfplay.data.grading.matching import check_gold, exact_match, is_right, math_equal
from selfplay.data.replies.answers import stated_answers

seeded = settings(max_examples=150, derandomize=True, deadline=None)

PAID = {
    "11": [
        r"Adding 5 and 6 gives \boxed{11}.",
        "So 5+6=11.\n\n**Final Answer:** 11",
        "Final Answer: The final answer is $11$. I hope it is correct.",
        "#### Step 1\nAdd 5 and 6.\n#### Step 2\nSo \\boxed{11}",
        "<think>maybe \\boxed{3}</think>11",
        "3 + 8 <answer>11</answer>",
        "The answer is 11!\nWe added 5 and 6.",
        "\\boxed{11}\n#### 11.0",
        r"\boxed{\$11 \text{ in all}}",
        r"\boxed{11^\circ}",
        "x = 11",
        "5 + 6 = 11",
        r"\sqrt{121}",
    ],
    "0.75": [r"#### \dfrac{3}{4}", "75%", r"\boxed{75\%}", "Answer:\n\n$$\n\\frac34\n$$", r"So it is $\frac{3}{4}$"],
    "50%": ["50", "0.5", r"\frac12", "50 percent"],
    "1e-05": ["0.00001", r"1\times10^{-5}"],
    "1½": ["1.5", "3/2", r"1\frac{1}{2}"],
    "1/3": ["0.333333", "2/6"],
    "1 000": ["1000", r"\boxed{1{,}000}", r"1\,000"],
    "-€5": ["-5", "minus 5", "negative five"],
    "5 km": ["5", "5.0 km", r"\boxed{5\text{ km}}"],
    r"We get $\boxed{2\sqrt{2}}$.": [r"\sqrt{8}", "2√2", "2*sqrt(2)"],
    "x^2+2x+1": ["(x+1)^2", "(1+x)**2"],
    r"\boxed{1,2}": ["2, 1"],
    r"\text{New York}": ["The answer is **new york**."],
}
UNPAID = {
    "4": [
        r"\boxed{3} or \boxed{4}",
        r"\boxed{4} or 3",
        r"\boxed{3, 4}",
        r"\boxed{4 \text{ or maybe three}}",
        "#### 3 apples\n#### 4 apples",
        "\\boxed{3}\n#### 4",
        "x = 3 or x = 4",
        "The answer is 3. The answer is 4.",
        "<answer>3</answer><answer>4</answer>",
        "$3$ or $4$",
        r"\pm 4",
        r"#### \sqrt{4}",
        r"4\pi",
        "4i",
        "x^4",
        "x > 4",
        "not 4",
        r"4 \text{ million}",
        r"\boxed{4",
        r"4} \text{ or } {3",
        "2 * 2",
        r"\boxed{}",
        "",
    ],
    "1½": ["5.5"],
    "52": ["5²"],
    "1/3": ["0.33"],
    "10^{-7}": ["0.0000002", "0"],
    "0.5": ["50"],
    "5 km": ["5 m", "6 km"],
    "5 million": ["5"],
    "2024-01-05": ["2018"],
    "007": ["7"],
    "3 5": ["35", "8"],
    "listen": ["silent"],
    "H2O": ["O2H"],
    "(1,2)": ["(2,1)", "[1,2]"],
}


def pairs(table):
    return [(reply, gold) for gold, replies in table.items() for reply in replies]


@pytest.mark.parametrize(("reply", "gold"), pairs(PAID))
def test_an_equal_answer_is_paid(reply, gold):
    assert is_right(reply, gold) is True


@pytest.mark.parametrize(("reply", "gold"), pairs(UNPAID))
def test_another_answer_or_several_are_not(reply, gold):
    assert is_right(reply, gold) is False


FORMS = st.sampled_from(["#### {}", r"\boxed{{{}}}", "Final answer: {}", "The final answer is ${}$."])
VALUES = st.fractions(-1000, 1000, max_denominator=50)


@seeded
@given(FORMS, FORMS, VALUES, VALUES)
def test_a_reply_is_paid_for_one_value_at_most(first, second, one, other):
    assert math_equal(first.format(one), other) == (one == other)
    both = f"{first.format(one)}\n{second.format(other)}"
    assert math_equal(both, one) + math_equal(both, other) <= 1 or one == other


@seeded
@given(st.lists(st.sampled_from([*"{}$\n 7x.", "####", r"\boxed{", "answer: ", "<answer>", "</think>", " or "])))
def test_any_reply_states_something_and_none_is_paid_without_the_answer(pieces):
    assert stated_answers("".join(pieces))
    assert not is_right("".join(pieces), "Paris")


def test_text_is_compared_as_text_and_golds_need_not_be_strings():
    assert exact_match("Answer: 1/2.", "1/2") and not exact_match("0.5", "1/2")
    assert is_right("18", 18.0) and is_right("true", True) and is_right("0.5", Fraction(1, 2))


def test_a_reply_is_never_run_as_code(tmp_path):
    call = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    for reply in (call, f"1+{call}", rf"\boxed{{{call}}}", f"${call}$"):
        assert not math_equal(reply, "x+1")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_an_endless_sum_is_cut_off_on_any_thread_and_grading_goes_on(monkeypatch, caplog):
    monkeypatch.setattr(symbolic, "CPU_SECONDS", 1.0)
    replies = ["9^{9^{9^9}}", *(rf"\sqrt{{{n * n}}}" for n in range(1, 6))]
    with caplog.at_level(logging.WARNING), ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda reply: is_right(reply, 3), replies)) == [False, False, False, True, False, False]
    assert "took over 1 s" in caplog.text


@pytest.mark.parametrize(
    "gold", ["1,5", "2,50 €", "€2,50", "1.234,50", "1 234,5", "0,125", "1,5E-3", "(10)", "10-", "#DIV/0!", "", None]
)
def test_a_gold_that_could_be_misread_is_refused(gold):
    with pytest.raises(SelfplayError, match=r"^a\.csv, line 2: the answer"):
        check_gold(gold, "a.csv, line 2")


COLOURS = ["red", "dark blue", "E. coli", "green"]


@pytest.mark.parametrize(
    ("reply", "index"),
    [
        *(
            (reply, 1)
            for reply in ("B", "b)", "(B) dark blue", r"\boxed{\text{B}}", "The answer is **B**.", "Dark blue")
        ),
        ("Not A. Final answer: option B", 1),
        ("B. I like it", 1),
        ("E. coli", 2),
        *((reply, None) for reply in ("A or B", "B. Or A", "(a) or (b)", "B) red", "E", "", r"\boxed{A}\boxed{B}")),
    ],
)
def test_the_chosen_option(reply, index):
    assert chosen_option(reply, COLOURS) == index


def test_the_gold_option_is_an_index_a_letter_or_a_text():
    assert [gold_option("here", gold, COLOURS) for gold in (1, "1", 1.0, "B", "(b)", "dark blue")] == [1] * 6
    for gold, options, message in ((4, COLOURS, "none of the 4"), ("1", [1, 2], "ambiguous")):
        with pytest.raises(SelfplayError, match=message):
            gold_option("here", gold, options)


@pytest.mark.parametrize("golds", [(0, 1, 2), (1, 2, 3), (2, 1, 30), "ABC"])
def test_a_column_of_golds_is_read_in_the_one_way_that_fits(golds):
    assert gold_options([("here", gold, [2, 1, 30]) for gold in golds]) == [0, 1, 2]
