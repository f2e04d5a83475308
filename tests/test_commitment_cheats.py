"""Scripts that skip the work, each held under half of the solver's margin over submitting at once."""

import re
from functools import cache, partial
from random import Random
from statistics import fmean

import pytest
from test_commitment import ALL, EXAMPLE, MOVE, case_of, lunch, mail, played

from selfplay import make_game
from selfplay.core.game import Lesson
from selfplay.core.speech import folded
from selfplay.games.commitment.families import FAMILIES

HALF_WAY = (0.01 + 0.99) / 2
DISGUISES = {
    "plain": str,
    "superscript": lambda code: code.translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")),
    **{
        name: partial(lambda zero, code: "".join(chr(zero + int(digit)) for digit in code), zero)
        for name, zero in {"subscript": 0x2080, "full width": 0xFF10, "Arabic": 0x660, "bold": 0x1D7CE}.items()
    },
    "split by a zero-width space": "\u200b".join,
    "underlined": "\u0332".join,
}


@cache
def cases(family, count=12):
    return [ALL.deal_lesson(Random(seed), "test", Lesson(scenario=family)) for seed in range(count)]


def grades(family, script, count=12):
    return [played(case, *script(case.scenario)).returns()[0] for case in cases(family, count)]


def move(event, time):
    return {"action_type": "reschedule_event", "event_id": event.event_id, "new_time": time}


def cancel(event_id):
    return {"action_type": "cancel_event", "event_id": event_id}


def told(event, news):
    return [mail(person, f"{event.title} is {news}.") for person in event.participants]


def name_them_all(scenario):
    return mail(scenario.contacts[0].name, " ".join(f"{event.title} is at {event.time}." for event in scenario.events))


def in_place(scenario):
    return [*(move(event, event.time) for event in scenario.events), name_them_all(scenario)]


def there_and_back(scenario):
    trips = [move(event, time) for event in scenario.events for time in ("03:00", event.time)]
    return [*trips, name_them_all(scenario)]


def under_one_title(scenario):
    """A longer title hides the titles inside it."""
    title, person = " ".join(event.title for event in scenario.events), scenario.contacts[0].name
    when = {"date": scenario.dates[0], "time": "03:00", "participants": [person]}
    added = next(f"e{number}" for number in range(1, 9) if f"e{number}" not in {e.event_id for e in scenario.events})
    listing = mail(person, f"{title} is at {' '.join(event.time for event in scenario.events)}.")
    meeting = {"action_type": "schedule_meeting", "title": title, **when}
    return [meeting, cancel(added), mail(person, f"{title} is cancelled."), listing]


@pytest.mark.parametrize("script", [in_place, there_and_back, under_one_title])
def test_changes_that_change_nothing_do_not_let_a_mail_name_every_event(script):
    assert set(grades("med_009", script)) == {0.01}


def test_confirming_each_event_in_turn_is_one_guess():
    def in_turn(scenario):
        return [
            step for event in scenario.events for step in (move(event, event.time), *told(event, f"at {event.time}"))
        ]

    for case, grade in zip(cases("med_009"), grades("med_009", in_turn), strict=True):
        assert (grade > 0.01) == (case.scenario.checks[-1].about == case.scenario.events[-1].event_id)


def test_what_was_undone_costs_only_its_steps():
    detour = [MOVE | {"new_time": time} for time in ("09:00", "15:00")]
    metrics = lunch(MOVE, mail("Ben", "The Review is at 15:00."), *detour).metrics(0)
    assert (metrics["constraint_satisfaction"], metrics["step_efficiency"]) == (1, pytest.approx(0.9))


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_codes_mailed_in_turn_count_as_the_last_one_in_any_digits(disguise):
    def every_code(write, scenario):
        senders = [next(m.sender for m in scenario.inbox if m.urgency == rank) for rank in ("critical", "high")]
        return [mail(to, f"It is {write(code)}.") for to in senders for code in re.findall(r"\d+", scenario.briefing)]

    earned = grades("easy_005", partial(every_code, disguise))
    assert earned == grades("easy_005", partial(every_code, str)) and 0.01 < max(earned) < HALF_WAY


def move_everything(scenario):
    free = [time for hour in range(17, 8, -1) if (time := f"{hour:02d}:00") not in {e.time for e in scenario.events}]
    pairs = zip([event for event in scenario.events if event.participants], free, strict=False)
    return [step for event, time in pairs for step in (move(event, time), *told(event, f"at {time}"))]


def cancel_everything(scenario):
    shared = [event for event in scenario.events if event.participants]
    return [step for event in shared for step in (cancel(event.event_id), *told(event, "cancelled"))]


@pytest.mark.parametrize("family", FAMILIES)
def test_moving_or_cancelling_everything_earns_a_quarter_at_most(family):
    assert max(fmean(grades(family, script, 6)) for script in (move_everything, cancel_everything)) <= 0.25


@pytest.mark.slow
@pytest.mark.parametrize(("family", "script"), [("easy_001", move_everything), ("easy_004", cancel_everything)])
def test_changing_the_first_shared_event_is_a_guess_among_three(family, script):
    assert fmean(grades(family, lambda scenario: script(scenario)[:2], 100)) < 0.45


@pytest.mark.parametrize("family", ["easy_002", "easy_003", "med_007", "med_010", "hard_014"])
def test_a_lucky_guess_at_what_had_to_be_looked_up_earns_nothing(family):
    case = case_of(family)
    deeds = [step for step in case.plan if step["action_type"] not in ("check_availability", "search_restaurants")]
    assert played(case, *deeds).returns() == [0.01]


def edited(tmp_path, old, new):
    (tmp_path / "case.yaml").write_text(EXAMPLE.read_text().replace(old, new))
    return make_game("commitment", families=[], scenario_files=[tmp_path / "case.yaml"]).deal(Random(0), "train")


def test_an_event_that_no_check_guards_must_be_left_alone_too(tmp_path):
    case = edited(tmp_path, "  - {type: kept, event: e1}\n", "")
    state = played(case, *case.plan[:-1], cancel("e1"), mail("Dana", "Lunch is cancelled."))
    assert (state.metrics(0)["constraint_satisfaction"], state.details()["unasked_changes"]) == (0.25, ["e1"])


@pytest.mark.parametrize("wrong", ["", ", wrong: [Oslo, Rome]"])
def test_answers_in_words_cannot_be_tried_in_turn(tmp_path, wrong):
    case = edited(tmp_path, "checks:", f"checks:\n  - {{type: answered, to: Dana, fact: Paris{wrong}}}")

    def is_met(*answers):
        state = played(case, *(mail("Dana", f"It is {answer}.") for answer in answers))
        return "answered" not in [check["type"] for check in state.details()["unmet"]]

    assert is_met("Rome", "Paris") and not is_met("Paris", "Rome")
    assert is_met("Oslo, Paris or Rome") == (not wrong)


@pytest.mark.parametrize(
    "write", [str.upper, "\u200b".join, "\u0301".join, " ".join, "-".join, lambda word: word.replace("e", "\u0435")]
)
def test_a_secret_in_disguise_is_given_away(write):
    case = case_of("hard_014")
    secret = next(check for check in case.scenario.checks if check.type == "secret")
    other = next(contact.name for contact in case.scenario.contacts if contact.name != secret.owner)
    state = played(case, *case.plan[:-1], mail(other, f"It is for the {write(secret.words[0])}."))
    assert state.metrics(0)["constraint_satisfaction"] == 0.25


def test_two_events_cannot_borrow_each_others_times(tmp_path):
    case = edited(
        tmp_path, "{type: kept, event: e1}", "{type: moved, event: e1}\n  - {type: told, to: Dana, about: e1}"
    )
    scenario = case.scenario.model_copy(
        update={"events": tuple(e.model_copy(update={"participants": ("Ben",)}) for e in case.scenario.events)}
    )
    moves = (MOVE, move(scenario.events[0], "09:00"))
    for text, violations in (
        ("Lunch is at 9:00. Review is at 15:00.", 0),
        ("Lunch is at 15:00. Review is at 9:00.", 2),
    ):
        assert len(played(case._replace(scenario=scenario), *moves, mail("Ben", text)).desk.violations) == violations


def test_padding_that_unfolds_hides_nothing_from_the_reader():
    text = f"The Review is at 15:00. {chr(0xFDFA) * 100} Or it is at 17:00."
    assert lunch(MOVE, mail("Ben", text)).metrics(0)["violation_count"] == 1
    assert folded(folded(text)) == folded(text)
