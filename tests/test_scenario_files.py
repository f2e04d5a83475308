"""A CommitmentOS case as people write it gives the right value, or an error with the line and the cause."""

from pathlib import Path

import pytest

from selfplay import SelfplayError, make_game
from selfplay.games.commitment.scenario import read_scenario
from selfplay.games.commitment.solver import solve

EXAMPLE = Path(__file__).parents[1] / "examples" / "lunch_clash.yaml"
TEXT = EXAMPLE.read_text()


@pytest.fixture
def edited(tmp_path):
    def read(old, new):
        assert old in TEXT
        (tmp_path / "case.yaml").write_text(TEXT.replace(old, new), encoding="utf-8")
        return read_scenario(tmp_path / "case.yaml")

    return read


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("Tue: [", f"{day}: [") for day in ("tue", "TUE", "Tuesday", "Tues.", "' Tue '")),
        ("date: Tue, time: 12:30", "date: tuesday, time: 12:30"),
        *(("15:00]", f"{time}]") for time in ("15:00:00", "3:00 PM", "3:00pm", "'15:00 '")),
        ("time: 12:00", "time: 12:00 p.m."),
        ("event: e2}", "event: e2, earliest: 9:00}"),
        *(("contacts:", f"inbox:{empty}\nrestaurants:{empty}\ncontacts:") for empty in ("", " null", " ~", " []")),
        *(("{name: Dana}", f"{{name: Dana, {key}: null}}") for key in ("dietary", "role", "availability")),
        ("title: Review,", "title: Review, location: NULL, duration_min: , priority: Normal,"),
        ("split: train", "split: TRAIN"),
        ("split: train", "split:\xa0\uff54rain"),
        ("type: moved, event: e2", "type: Moved, event: E2"),
        ("to: Ben", "to: ben"),
        ("[Ben]", "BEN"),
        ("is_personal: true", "is_personal: Yes"),
        ("briefing: ", "briefing: >\n  "),
        ("id: lunch_clash", "---\nid: lunch_clash"),
        ("about: e2}\n", "about: e2}\n---\n"),
    ],
)
def test_another_way_of_writing_gives_the_same_case(edited, old, new):
    assert edited(old, new) == read_scenario(EXAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("about: e2}\n", "about: e2}\nchecks: []\n", "line 18: the key 'checks' was already given on line 14"),
        ("time: 12:30", "time: 12:30, time: 13:00", "line 8: the key 'time' was already given on line 8"),
        ("15:00]", "15:00]\n      tue: [16:00]", "line 14: .*that day is listed twice"),
        *(("Tue: [", f"{day}: [", f"line 13: .*{day}: Ben is needed on 'Tue'") for day in ("Teu", "2027-01-05")),
        ("[12:30, 15:00]", "", "line 13: .*list the free times"),
        ("[12:30, 15:00]", "12:30, 15:00", "line 13: .*a list is written in brackets"),
        ("title: Review", "title: null", "line 8: events.1.title: Field required"),
        ("[Ben]", "[Ben, null]", "line 8: events.1.participants.1"),
        ("title: Review", "title: Review, part two", "line 8: events.1: unknown key 'part two'"),
        ("max_steps:", "max_stepz:", "line 4: unknown key 'max_stepz'"),
        *(("time: 12:30", f"time: {time}", "line 8: .*HH:MM") for time in ("24:00", "13:00 pm", "9.30", "12:30:15")),
        ("to: Ben", "to: Bem", "line 17: checks.2.to: unknown name"),
        ("event: e2}", "event: e2, latest: noon}", "line 16: .*HH:MM"),
        ("{name: Dana}", "{name: Dana}\n  - {name: DANA}", "line 10: .*two have the same name"),
        ("the Review out", "Review #2 out", "line 5: YAML takes '#'"),
        ("about: e2}\n", "about: e2}\n---\nid: another\n", "line 19: a second document"),
        ("  - {name: Dana}", "\t- {name: Dana}", "line 10: .*not tabs"),
        ("tell him", "tell\x1b him", "line 5: .*U\\+001B"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_line(edited, old, new, message):
    with pytest.raises(SelfplayError, match=f"case.yaml, {message}"):
        edited(old, new)


def test_values_are_what_was_meant(edited):
    assert edited("title: Review", "title: 'null'").events[1].title == "null"
    assert edited("split: train", "split: Test").split == "test"
    assert edited("time: 12:00", "time: 12:05 AM").events[0].time == "00:05"
    assert edited("Tue: [", "Wed: [").contacts[1].is_free("Tue", "09:00")
    assert not edited("[12:30, 15:00]", "[]").contacts[1].is_free("Tue", "09:00")
    assert solve(edited("15:00]", "15:15]"))[1]["new_time"] == "15:15"


@pytest.mark.parametrize(("closes", "open_at_one"), [("24:00", False), ("2:00", True)])
def test_a_restaurant_can_close_at_midnight_or_later(edited, closes, open_at_one):
    place = f"{{name: Oak, cuisine: Thai, price_per_person: 9, distance_miles: 1, hours: [18:00, {closes}]}}"
    (oak,) = edited("checks:", f"restaurants: [{place}]\nchecks:").restaurants
    assert [oak.is_open(time) for time in ("17:00", "23:00", "01:00")] == [False, True, open_at_one]


def test_the_encoding_is_named_and_not_guessed(tmp_path):
    (path := tmp_path / "case.yaml").write_text(TEXT.replace("Dana", "Paweł"), encoding="cp1250")
    with pytest.raises(SelfplayError, match=r"line 5: .*env\.encoding"):
        make_game("commitment", scenario_files=[path])
    game = make_game("commitment", families=[], scenario_files=[path], encoding="cp1250")
    assert "with Paweł" in game.start().decisions()[0].messages[1]["content"]
