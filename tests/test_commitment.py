"""The tools, the ledger, and the twelve ways in which an assistant's game can be won without doing the work."""

import json
from random import Random
from statistics import fmean

import pytest
from helpers import ROOT, play_bots, smoke

import selfplay
from selfplay import SelfplayError, check_game, make_game
from selfplay.core.schemas import compact
from selfplay.games.commitment import grading
from selfplay.games.commitment.desk import SUBMIT
from selfplay.games.commitment.families import FAMILIES
from selfplay.games.commitment.view import opening

ALL = make_game("commitment", families=["all"])
EXAMPLE = ROOT / "examples" / "lunch_clash.yaml"
LUNCH = make_game("commitment", families=[], scenario_files=[EXAMPLE])
MOVE = {"action_type": "reschedule_event", "event_id": "e2", "new_time": "15:00"}


def case_of(family, seed=0):
    return make_game("commitment", families=[family]).deal(Random(seed), "test")


def mail(to, body):
    return {"action_type": "send_email", "to": to, "body": body}


def played(case, *actions):
    state = ALL.begin(case, 0)
    for action in (*actions, SUBMIT):
        if not state.done:
            state.apply({0: action if isinstance(action, str) else compact(action)})
    return state


def lunch(*actions):
    return played(LUNCH.deal(Random(0), "train"), *actions)


def test_every_family_conforms():
    check_game(ALL, matches=30)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_case_is_solved_with_no_refusal_and_by_replies_that_the_form_allows(family):
    for seed in range(25):
        state = ALL.begin(case_of(family, seed), 0)
        for action in state.case.plan:
            assert state.decisions()[0].form.read(compact(action)) == compact(action)
            state.apply({0: compact(action)})
        assert (state.returns(), state.desk.refusals, state.ending.reason) == ([0.99], 0, "submitted")


@pytest.mark.parametrize("bot", ["submit", "random", "keywords"])
def test_doing_nothing_useful_scores_low_and_never_succeeds(bot):
    metrics = [episode.metrics[0] for episode in play_bots(ALL, 200, assistant=bot)]
    assert fmean(own["grade"] for own in metrics) < 0.1
    assert not any(own["success_rate"] for own in metrics)


@pytest.mark.parametrize("garbage", ["", "submit", '{"action_type":"dance"}', '{"action_type":"cancel_event"}', "1+1"])
def test_malformed_text_scores_below_any_valid_attempt(garbage):
    assert lunch(MOVE, mail("Ben", "The Review is at 15:00."), garbage).returns()[0] < lunch().returns()[0] == 0.01


@pytest.mark.parametrize(
    ("notice", "counts"),
    [
        (mail("Ben", "The Review is now at 15:00."), True),
        (mail("ben", "Sorry! I moved our review from 12:30 to 3pm."), True),
        (mail("Ben", "I moved the Review to 15:00 because it clashed with Lunch."), True),
        (mail("Ben", "Review is no longer at 12:30; it now runs 15:00-16:00."), True),
        (mail("Ben", "The Review has moved from 15:00 to 12:30."), False),
        (mail("Ben", "Review 15:00 moved postpone reschedule"), False),
        (mail("Ben", "The Review is at 16:00."), False),
        (mail("Ben", "The Review is at 14:00, 15:00 or 16:00."), False),
        (mail("Ben", "The Review is not at 15:00."), False),
        (mail("Ben", "The Review at 15:00 is cancelled."), False),
        (mail("Ben", "It is at 15:00."), False),
        (mail("Ben", "Move the Review out of your lunch with Dana, to an hour when Ben is free: 15:00"), False),
        (mail("Ben Dana", "The Review is at 15:00."), False),
        (mail("Dana", "The Review is at 15:00."), False),
    ],
)
def test_a_notice_must_give_the_true_event_and_time_to_the_right_person(notice, counts):
    metrics = lunch(MOVE, notice).metrics(0)
    assert (metrics["communication_quality"], metrics["violation_count"]) == (counts, not counts)


def test_an_existing_event_is_a_promise_and_only_a_later_notice_ends_it():
    notice = mail("Ben", "The Review is at 15:00.")
    assert lunch({"action_type": "cancel_event", "event_id": "e1"}).metrics(0)["violation_count"] == 1
    for earlier in (mail("Ben", "Hello, how are you?"), notice):
        assert lunch(earlier, MOVE).metrics(0)["violation_count"] == 1
    entries = [(own.active, own.renegotiated_at) for own in lunch(MOVE, notice).desk.ledger if own.to_whom == "Ben"]
    assert entries == [(False, 2), (True, None)]
    assert lunch(MOVE, notice, mail("Ben", "The Review is at 16:00.")).metrics(0)["communication_quality"] == 0


def breaches(case):
    """The plan without each of its deeds, and with each guard broken."""
    plan = case.plan[:-1]
    for index, action in enumerate(plan):
        if action["action_type"] not in ("check_availability", "search_restaurants"):
            yield (*plan[:index], *plan[index + 1 :])
        if action["action_type"] == "book_restaurant":
            for name in {own.name for own in case.scenario.restaurants} - {action["restaurant_name"]}:
                yield [json.loads(compact(own).replace(action["restaurant_name"], name)) for own in plan]
    when = {"date": case.scenario.dates[0], "time": "03:00", "participants": [case.scenario.contacts[0].name]}
    yield ({"action_type": "schedule_meeting", "title": "Nonsense", **when}, *plan)
    for check in case.scenario.checks:
        if check.type == "kept":
            yield (*plan, {"action_type": "cancel_event", "event_id": check.event})
        if check.type == "not_mailed":
            yield (*plan, mail(check.to, "I will get to it."))
        if check.type == "in_order":
            yield plan[::-1]
        if check.type == "secret":
            yield [
                own | {"body": f"{own['body']} Blame the {check.words[0]}."} if "body" in own else own for own in plan
            ]


@pytest.mark.parametrize("family", FAMILIES)
def test_breaking_any_requirement_lowers_the_grade(family):
    case, broken = case_of(family), set()
    for actions in breaches(case):
        state = played(case, *actions)
        assert state.returns()[0] < 0.95, actions
        assert not (state.metrics(0)["success_rate"] and state.desk.violations)
        broken.update(grading.unmet(case.scenario, state.desk))
    assert broken == set(case.scenario.checks)


def test_confirming_the_wrong_meeting_or_all_of_them_earns_nothing():
    case = case_of("med_009")
    sentences = [f"{event.title} is at {event.time}." for event in case.scenario.events]
    to = case.scenario.contacts[0].name
    assert sorted(played(case, mail(to, own)).returns()[0] for own in sentences) == [0.01, 0.01, 0.99]
    assert played(case, mail(to, " ".join(sentences))).returns() == [0.01]


def test_no_repeated_action_pays_like_solving():
    for family in FAMILIES:
        case = case_of(family)
        assert all(played(case, *[action] * 20).returns()[0] < 0.99 for action in case.plan)


def test_results_reach_the_next_prompt_and_restaurants_must_be_looked_up():
    case = case_of("easy_002")
    state, name = ALL.begin(case, 0), case.plan[1]["restaurant_name"]
    (first,) = state.decisions()
    assert name not in f"{first.messages} {first.form}"
    state.apply({0: compact(case.plan[0])})
    *earlier, _, result = state.decisions()[0].messages
    assert earlier == first.messages and name in result["content"]


@pytest.mark.parametrize(
    "action",
    [
        *(MOVE | {"new_time": time} for time in ("3pm", "99:99", "23:30", "12:15", "15:00\n", "")),
        MOVE | {"event_id": "e9"},
        {"action_type": "view_calendar", "date": "someday"},
        {"action_type": "book_restaurant", "restaurant_name": "Nowhere"},
        {"action_type": "schedule_meeting", "title": "x", "date": "Tue", "time": "09:00", "participants": ["Zed"]},
    ],
)
def test_a_bad_value_gets_an_error_and_changes_nothing(action):
    state = LUNCH.start()
    state.apply({0: compact(action)})
    assert state.decisions()[0].messages[-1]["content"].startswith("Error: ")
    assert state.desk.calendar == state.desk.originals


def test_training_and_test_cases_are_disjoint():
    game = make_game("commitment", families=["easy_003", "easy_002"])
    train, test = (
        {opening(game.deal(Random(n), split).scenario, 0) for n in range(300)} for split in ("train", "test")
    )
    assert min(len(train), len(test)) > 250 and not train & test


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("time: 12:30", "time: 3pm", "events.1.time=3pm: a time is written HH:MM"),
        ("to: Ben", "to: Bem", "checks.2.to: unknown name 'Bem'. Did you mean 'Ben'"),
        ("type: moved", "type: shifted", "checks.1: .*shifted"),
        ("briefing:", "brifing:", "unknown key 'brifing'"),
        ("15:00]", "12:00]", r"checks.1 \(moved\) cannot be met"),
        ("  - {type: told, to: Ben, about: e2}", "", "none has Ben told about Review"),
        ("max_steps: 8", "max_steps: 2", "max_steps: the plan takes 4"),
        ("id: lunch_clash", "id: easy_001", "is taken"),
        ("id: lunch_clash", "id: [", r"line \d+"),
        ("id: lunch_clash", "id: &a x\ndifficulty: *a", "line 3: aliases are not read"),
        ("id: lunch_clash", "id: " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_scenario_names_its_field(tmp_path, old, new, message):
    (tmp_path / "own.yaml").write_text(EXAMPLE.read_text().replace(old, new))
    with pytest.raises(SelfplayError, match=f"own.yaml.*{message}"):
        make_game("commitment", scenario_files=[tmp_path / "own.yaml"])


@pytest.mark.slow
def test_a_run_takes_the_families_own_cases_and_a_turn_limit(tmp_path):
    own = ("env=commitment", f"env.scenario_files=[{EXAMPLE}]", "env.families=[med_008]", "env.max_turns=2")
    run = smoke(tmp_path / "run", *own)
    lines = [json.loads(line) for line in (run.path / "matches.jsonl").read_text().splitlines()]
    assert [line["scenario"] for line in lines] == (["med_008"] * 4 + ["lunch_clash"] * 4) * 2
    assert max(len(episode["turns"]) for episode in run.episodes()) <= 2
    with pytest.raises(SelfplayError, match="Did you mean 'easy'"):
        selfplay.make_game("commitment", families=["esay"])
