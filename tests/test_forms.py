from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfplay.core.forms import MAX_REPLY_CHARACTERS, Choice, Schema, Text
from selfplay.core.schemas import compact, one_of, random_value, record
from selfplay.evaluation.intervals import average, rate

NUMBERS = Choice(("1", "2", "10", "-1"))


@pytest.mark.parametrize(
    "reply",
    ["10", " 10\n", "10.", "**10**", '"10"', "```\n10\n```", "```text\n10```", "Player 3: 10", "<think>2</think>10"],
)
def test_decoration_is_forgiven(reply):
    assert NUMBERS.read(reply) == "10"


@pytest.mark.parametrize(
    "reply", ["", "1+1", "1 or 2", "not 2", "100", ".1", "1.0", "<think>2", "2@1", "2" + " " * MAX_REPLY_CHARACTERS]
)
def test_anything_else_is_unreadable(reply):
    assert NUMBERS.read(reply) is None


def test_order_matters_only_if_the_form_says_so():
    assert Choice(("A B", "A C"), unordered=True).read("c, a") == "A C"
    assert Choice(("A B", "A C")).read("C A") is None


def test_options_that_differ_only_in_case_are_not_guessed():
    assert [Choice(("ab", "Ab")).read(reply) for reply in ("Ab", "AB")] == ["Ab", None]


@given(st.text())
def test_any_reply_reads_as_an_option_or_as_nothing(reply):
    assert NUMBERS.read(reply) in (*NUMBERS.options, None)


@given(st.text(), st.text(), st.sampled_from(["</think>", ""]))
def test_reasoning_is_never_part_of_speech(before, after, closing):
    assert "SECRET" not in (Text().read(f"{before}<think>SECRET{closing}{after}") or "")


def test_intervals_match_published_values():
    assert rate([1] * 81 + [0] * 182)[1:3] == pytest.approx(
        (0.2553, 0.3662), abs=1e-4
    )  # Newcombe 1998, Wilson's method
    assert rate([0] * 20)[1:3] == pytest.approx((0, 0.1611), abs=1e-4)
    assert average(range(10))[1:3] == pytest.approx((4.5 - 2.166, 4.5 + 2.166), abs=5e-3)
    assert average([0.3], (-1, 1))[1:3] == (-1, 1)


ORDER = Schema.of(record({"dish": one_of(["soup", "tea"]), "note": {"type": "string", "maxLength": 20}}, ["note"]))


@pytest.mark.parametrize(
    "reply", ['{"dish": "tea"}', '```json\n{"dish":"tea"}\n```', '<think>x</think>Me: {"dish":"tea"}']
)
def test_json_is_read_through_its_wrapping(reply):
    assert ORDER.read(reply) == '{"dish":"tea"}'


@pytest.mark.parametrize("reply", ["", "{}", '{"dish":"pie"}', '{"dish":"tea","x":1}', "NaN", "[" * 50_000, "9" * 9999])
def test_json_that_does_not_fit_is_unreadable(reply):
    assert ORDER.read(reply) is None
    assert Schema.of({}).read("[" * 40 + "]" * 40) is None


@given(st.integers())
def test_a_random_value_fits_its_schema(seed):
    assert ORDER.read(compact(random_value(ORDER.schema, Random(seed))))
