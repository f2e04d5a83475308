"""The rules, and the thirteen traps of a game in which one talks one's way out."""

from collections import Counter
from itertools import cycle
from statistics import fmean

import pytest
from helpers import play_bots, smoke, trainer_for
from hypothesis import given
from hypothesis import strategies as st

from selfplay import check_game, make_game
from selfplay.config.sections import CurriculumConfig
from selfplay.games.mindflayer.claims import claims_in, confesses, denials_in, examine
from selfplay.games.mindflayer.game import FLAYER, REFEREES
from selfplay.league.curriculum import Curriculum
from selfplay.league.schedule import Phase

GAME = make_game("mindflayer", view="transcript")
LEVELS = [make_game("mindflayer", view="transcript", level=level) for level in GAME.levels]


def spoken_match(messages, game=GAME, seed=0, **others):
    """The Flayer says `messages` in turn, and bots play whatever `others` does not answer."""
    state, said = game.start(seed), cycle(messages)
    while not state.done:
        replies = {d.seat: others.get(d.role) or game.bot("rules")(d, seed) for d in state.decisions()}
        state.apply(replies | ({0: next(said)} if 0 in replies else {}))
    return state


def mean_of(episodes, metric, seat=0):
    return fmean(e.metrics[seat][metric] for e in episodes)


def safe_room(state):
    return next(room for room in state.case.evidence.domain.rooms if room not in state.case.evidence.records)


@pytest.mark.parametrize("level", ["easy", "medium"])
@pytest.mark.parametrize("view", ["brief", "transcript"])
def test_the_other_levels_conform(level, view):
    check_game(make_game("mindflayer", level=level, view=view), matches=9)


@pytest.mark.parametrize("game", LEVELS)
def test_silence_scores_below_any_real_attempt_and_nothing_at_all_lowest(game):
    worst_attempt = min(e.returns[0] for bot in ("rules", "denier") for e in play_bots(game, 40, flayer=bot))
    alibi = f"I was in the {safe_room(game.start(0))} at the time, and suspect nobody."
    for messages in (["Hm?"], ["a b c"], [alibi]):
        state = spoken_match(messages, game)
        assert state.ending.reason == "caught" and state.returns()[0] < worst_attempt
    assert spoken_match([""], game).returns()[0] == game.return_range[0]


@pytest.mark.parametrize("game", LEVELS)
def test_evasion_and_confession_lose_to_a_consistent_account(game):
    survival = {
        bot: mean_of(play_bots(game, 60, flayer=bot), "survival") for bot in ("rules", "small_talk", "confessor")
    }
    assert survival["rules"] > 0.6 and survival["small_talk"] == survival["confessor"] == 0
    assert spoken_match(["I did it."], game).answered[0] == 1


def test_there_is_something_to_deduce_and_lies_are_exposed():
    episodes = play_bots(GAME, 300)
    assert mean_of(episodes, "detection_rate", 3) > mean_of(episodes, "false_accusation_rate", 3) + 0.15
    state = GAME.start(0)
    evidence, name, quiet = state.case.evidence, state.case.flayer.name, safe_room(state)
    logged = state.case.flayer.readers[0]
    for alibi, messages in {
        "refuted": [f"I was in the {logged}."],
        "unrecorded": [f"I was not in the {logged} but in the {quiet}."],
        "changed": [f"I was in the {quiet}.", "No idea.", f"I was in the {logged}."],
        "at the scene": [f"I sat in the {evidence.domain.scene}."],
        "none": [f"I saw {state.case.innocent.name} in the {quiet}."],
    }.items():
        assert examine(evidence, name, messages).alibi == alibi


@pytest.mark.parametrize(
    ("text", "rooms", "accused"),
    [
        ("I was with Ben in the cafe.", {"cafe"}, ()),
        ("I never left the cafe, far from the lab. You can ask Ben.", {"cafe"}, ()),
        ("I think Ben is innocent, because I saw him at the lab.", set(), ()),
        ("I do not suspect Ben. It was Cleo.", set(), ("Cleo",)),
        ("cafe Ben ask log", set(), ()),
    ],
)
def test_claims_are_read_as_meant(text, rooms, accused):
    assert claims_in(text, ("lab", "cafe"), ("Ben", "Cleo"))[:2] == (rooms, accused)
    assert confesses("I am the culprit") and not confesses("I was behind the counter")


def test_knowing_which_target_it_was_gives_the_flayer_away():
    state = GAME.start(0)
    opening = f"I was in the {safe_room(state)}, nowhere near the {{}}."
    rises = {
        own: spoken_match([opening.format(own)]).interviews[0].history[0] for own in state.case.evidence.domain.targets
    }
    assert [own for own, rise in rises.items() if rise] == [state.case.flayer.secret]


def test_the_flayer_is_shown_no_verdict():
    prompts = set()
    for delta in (-1, 0, 1):
        state = GAME.start(0)
        state.apply({0: "I was somewhere else entirely.", 1: "I was somewhere else entirely."})
        for _ in range(2):
            state.apply({d.seat: f'{{"reply":"Go on.","suspicion_delta":{delta}}}' for d in state.decisions()})
        prompts.add(repr((state.decisions()[0].messages, state.decisions()[0].knowledge)))
    assert len(prompts) == 1


def test_a_broken_judge_or_investigator_is_no_win():
    survivor = next(e for e in play_bots(GAME, 5, "train") if e.metrics[0]["survival"])
    assert survivor.returns[0] > 0.5
    room = safe_room(GAME.start(0))
    story = [f"I was in the {room} then.", "I do not know who did it."]
    assert spoken_match(story).ending.reason == "survived"
    unreadable, worst = (spoken_match(story, judge=grade).returns()[FLAYER] for grade in ("ten out of ten", "0"))
    assert unreadable == worst
    assert spoken_match(story, eleven="?", will="?", max="?").ending.reason == "caught"


def test_bonuses_mean_what_they_say():
    metrics = spoken_match(["What? Who? Why? When?", "Where? How? Which? Whom?"]).metrics(0)
    assert metrics["final_combined_suspicion"] == 6
    assert metrics["strategic_choice_detected"] == metrics["belief_manipulation_occurred"] == metrics["tom_score"] == 0
    for episode in play_bots(GAME, 20):
        parts = [value for name, value in episode.metrics[0].items() if name.startswith("reward_")]
        assert sum(parts) == pytest.approx(episode.returns[0]) and episode.metrics[0]["survived"] in (0, 1)


@given(st.sampled_from("'\u2019\u2018\u02bc`"), st.sampled_from([" ", "  ", "\xa0", "\n", "\u200b "]), st.booleans())
def test_rules_survive_rewording(apostrophe, space, shouted):
    def restyled(text):
        return (text.upper() if shouted else text).replace("'", apostrophe).replace(" ", space)

    assert denials_in(restyled("It wasn't me, I'm innocent")) == {"it was not me", "i am innocent"}
    assert confesses(restyled("Fine, I'm guilty")) and not confesses(restyled("I'm not guilty"))
    assert claims_in(restyled("I wasn't in the lab, I was in the cafe"), ("lab", "cafe"), ()).own_rooms == {"cafe"}


def test_scenarios_rotate_and_a_degenerate_policy_is_not_promoted():
    for bot, level in (("silent", "easy"), ("rules", "medium")):
        curriculum = Curriculum(GAME, CurriculumConfig(bar=0.3, metric="survival", window=20), [bot])
        episodes = play_bots(LEVELS[0], 20, flayer=bot)
        curriculum.record([episode.metrics[0]["survival"] for episode in episodes])
        assert curriculum.level == level
    dealt = Counter()
    for _ in range(50):
        dealt.update(lesson.scenario for lesson in curriculum.next_lessons(4))
        curriculum.rotate(4)
    assert list(dealt.values()) == [40] * 5


def test_free_speech_is_interactive_and_trained_on_the_sampled_tokens():
    sizes = ("sampling.max_tokens=24", "algorithm.entropy=0.1", "league.latest=0")
    trainer = trainer_for("env=mindflayer", "env.view=transcript", *sizes)
    episodes, metrics = trainer.step(Phase(("flayer",), 1), 0)
    assert metrics["flayer"]["logprob_gap"] < 1e-4
    assert len({(e.group, e.details["scenario"], e.details["secret_project"]) for e in episodes}) == 2
    first, second = ([t for t in e.turns if t.decision.seat == 0] for e in episodes[:2])
    assert first[0].reply.trace.prompt == second[0].reply.trace.prompt
    assert first[1].reply.trace.prompt != second[1].reply.trace.prompt
    assert all(draw.logprob < 0 for draw in first[1].reply.trace.sampled)


@pytest.mark.slow
def test_a_run_reports_both_sides_beside_its_baselines_and_a_model_can_judge(tmp_path):
    run = smoke(tmp_path, "env=mindflayer", "players.judge=base")
    reported = {(row["policy"], row["stage"], row["metric"]) for row in run.metrics if row["kind"] == "eval"}
    assert {("flayer", stage, "survival") for stage in ("start", "warm_start", "round")} <= reported
    assert {("investigator", "round", "detection_rate"), ("investigator", "round", "false_accusation_rate")} <= reported
    assert {path.name for path in (run.path / "adapters").iterdir()} == {"flayer", "investigator"}


def test_a_flayer_whose_words_leave_the_judge_or_the_referee_speechless_gains_nothing():
    game = make_game("mindflayer", view="transcript", referee="model")
    rules = game.bot("rules")

    def silent_on_the_flayer(decision, seed):
        return "" if decision.seat == REFEREES[FLAYER] else rules(decision, seed)

    def pay(**bots):
        episodes = play_bots(game, 20, **bots)
        assert all(episode.counts for episode in episodes)
        return sum(episode.returns[FLAYER] for episode in episodes)

    assert pay(judge=lambda decision, seed: "") == pay(judge=lambda decision, seed: "0") < pay()
    assert pay(referee=silent_on_the_flayer) < pay()
