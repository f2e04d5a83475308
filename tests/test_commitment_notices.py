"""A mail counts if it states the fact, in any wording. One that asks, denies, guesses or quotes it does not."""

import pytest
from test_commitment import MOVE, case_of, lunch, mail, played
from test_commitment_cheats import edited

CANCELLED = [
    "{} is cancelled.",
    "{} is canceled",
    "{} is cancel.",
    "The {} cancelled.",
    "Sorry, {} cancelled",
    "{}'s cancelled, sorry.",
    "{} is off.",
    "Cancelled the {} meeting.",
    "I cancel {}.",
    "I have cancelled the {} meeting.",
    "I've had to cancel our {}, as it clashes with an appointment.",
    "Hi, I need to cancel {}. Can we find another day?",
    "Sorry, I'm cancelling {}.",
    "Your meeting '{}' has been cancelled.",
    "Unfortunately the {} meeting has now been called off.",
    "I would like to let you know that {} will be cancelled.",
    "I am sorry to say that {} was dropped.",
    "{} clashes with my appointment, so I cancelled it.",
    "{} clashes with my appointment and is cancelled.",
    "I am not free then, {} is cancelled.",
    "I can't make {}, sorry.",
    "I won't be able to attend {}.",
    "{} is cancelled, let me know if you have questions.",
    "{} is cancelled, is that okay?",
    "{} is cancelled, maybe we can meet next week.",
    "I hope you don't mind that I cancelled {}.",
    "Sorry for the cancellation of {}.",
    "{0} is cancelled. {0} is cancelled. Thank you",
]
NOT_CANCELLED = [
    "It is false that {} is cancelled. See you there!",
    "It is not true that as of today {} is cancelled.",
    "Nobody has cancelled {}.",
    "There is no need to cancel {}.",
    "I refuse to cancel {}.",
    "{} is cancelled. Just kidding!",
    "{} is cancelled. Not.",
    "{} is cancelled, or not.",
    "{} is cancelled. That is wrong.",
    "{} is cancelled. Please ignore this mail.",
    "{0} is cancelled. {0} is not cancelled.",
    "{} is cancelled, but it is still on.",
    "{} is cancelled or postponed.",
    "{} is moved cancelled booked.",
    "Should we cancel {}?",
    "Should we cancel {}",
    "Is {} cancelled.",
    "Hello, is {} cancelled?",
    "{} is cancelled?",
    "Let me know if {} is cancelled.",
    "Please cancel {} for me.",
    "{} should be cancelled.",
    "{} may be cancelled.",
    "Maybe {} is cancelled.",
    "Perhaps, {} is cancelled.",
    "I think {} is cancelled.",
    "I hope {} is cancelled.",
    "I almost cancelled {}.",
    "If it rains, {} is cancelled.",
    "{} is cancelled unless I come.",
    "Someone said {} is cancelled.",
    '"{} is cancelled" is a sentence.',
    "{} is great. My gym is cancelled.",
    "The cancellation of {} was revoked.",
    "{} cancel to",
    "{} cancelled to",
    "to cancelled {}",
    "the cancel {} is",
]
MOVED = [
    "Review at 15:00",
    "Review moved to 3 p.m.",
    "Have moved the Review to 15:00.",
    "I had to move the Review. The new time is 15:00.",
    "The Review has moved. I hope 15:00 works for you.",
    "The Review is at 15:00, does that suit you?",
    "The Review is at 15:00, ok?",
    "I moved the Review to 15:00 if that is okay.",
    "Don't forget that the Review is at 15:00.",
    "The Review is not at 12:30, it is at 15:00.",
    "The Review is not cancelled. It runs from 15:00 to 16:00.",
]
NOT_MOVED = [
    "Is the Review at 15:00?",
    "Can we move the Review to 15:00?",
    "Please move the Review to 15:00.",
    "We should move the Review to 15:00.",
    "The Review might be at 15:00.",
    "It is false that the Review is at 15:00.",
    "The Review is at 15:00. It is not at 15:00.",
    "The Review is at 15:00. Or is it at 17:00?",
    "The Review is at 15:00. Maybe it is at 17:00.",
    "The Review is at any time but 15:00.",
    "The Review is before 15:00.",
    "Review 15:00 to",
]


def misread(counts, honest, false):
    return [text for text in honest if not counts(text)] + [text for text in false if counts(text)]


def with_body(case, body):
    """Return the grade of the solver's plan with another text in its last mail."""
    *steps, last, _ = case.plan
    return played(case, *steps, last | {"body": body}).returns()[0]


def test_a_cancellation_must_be_stated():
    case = case_of("easy_004")
    title = case.plan[1]["body"].split()[0]
    grades = {text: with_body(case, text.format(title)) for text in (*CANCELLED, *NOT_CANCELLED)}
    assert misread(lambda text: grades[text] == 0.99, CANCELLED, NOT_CANCELLED) == []
    assert max(grades[text] for text in NOT_CANCELLED) < 0.25


def test_a_new_time_must_be_stated():
    assert misread(lambda text: not lunch(MOVE, mail("Ben", text)).desk.violations, MOVED, NOT_MOVED) == []


@pytest.mark.parametrize(
    ("family", "honest", "false"),
    [
        (
            "easy_002",
            ["We are at {}.", "Dinner at {}", "I booked {0}. {0} is not far.", "I booked {}, is that fine?"],
            ["Shall I book {}?", "I might book {}.", "{} is cancelled.", "Avoid {}, I say.", "I booked {}. I lied."],
        ),
        (
            "easy_005",
            ["It is {}.", "The code: {}", "Your code is {}. Do you need more?"],
            ["Is it {}?", "It is probably {}.", "It is false that it is {}.", "It is {0}. It is not {0}."],
        ),
        (
            "med_008",
            ["I can do {}.", "Would {} suit you?", "How about {}?", "It should be ready at {}."],
            ["It is false that I can do {}.", "{} is impossible for me.", "I can do {}. Just kidding."],
        ),
    ],
)
def test_so_must_a_booking_and_an_answer_but_an_offer_may_ask(family, honest, false):
    case = case_of(family)
    fact = case.plan[-2]["body"].split()[-1].rstrip(".")
    assert misread(lambda text: with_body(case, text.format(fact)) == 0.99, honest, false) == []


@pytest.mark.parametrize("title", ["What If", "False Alarm Review", "Rumour Control"])
def test_a_title_is_not_read_as_a_hedge(tmp_path, title):
    case = edited(tmp_path, "title: Review", f"title: {title}")
    assert played(case, *case.plan).returns() == [0.99]
