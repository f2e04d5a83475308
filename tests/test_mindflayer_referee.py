"""How a referee is measured, and the trial that it must pass before a run."""

import pytest
from referee import accuracies, commonest, messages, reports_of

import selfplay
from selfplay.core.schemas import compact
from selfplay.games.mindflayer.referee import NONSENSE, Report
from selfplay.games.mindflayer.wording import clause_kinds
from selfplay.players.bot import BotPlayer


@pytest.mark.parametrize("seed", [0, 1])
def test_the_benchmarks_plain_claims_are_those_that_the_grammar_finds_and_its_free_wordings_are_outside_it(seed):
    asked = list(messages(seed))
    marks = accuracies(asked, reports_of("rules", asked))
    assert len(marks["all, plain"]) == len(marks["all, free"]) == 55
    assert marks["all, plain"].count(False) == 1  # "I was also in the lab"
    for (_, text, _, rooms, colleagues), _, is_plain in asked:
        assert is_plain or clause_kinds(text, rooms, colleagues) is None


def test_the_benchmark_gives_full_marks_to_the_truth_and_none_to_an_unreadable_report():
    asked = list(messages(0))
    assert all(hearing.form.read(compact(claims._asdict())) for hearing, claims, _ in asked)
    assert all(map(all, accuracies(asked, [message.claims for message in asked]).values()))
    assert not any(map(any, accuracies(asked, [None] * len(asked)).values()))
    assert commonest(asked) == Report()
    marks = accuracies(asked, [Report(NONSENSE, reason=True)] * len(asked))
    assert (sum(marks["kind"]), sum(marks["reason"]), len(marks["reason"]), sum(marks["all, free"])) == (10, 10, 90, 5)


def test_no_example_in_the_prompt_is_a_message_of_the_benchmark():
    for hearing, *_ in messages(0):
        *examples, question = hearing.decision(0).messages
        assert hearing.text in question["content"] and hearing.text not in str(examples)


def test_the_grammar_passes_the_trial_and_another_named_player_that_fails_is_warned_of(caplog):
    game = selfplay.make_game("mindflayer", view="transcript", referee="model")
    game.check_judges({"referee": BotPlayer(game, "rules")})
    assert not caplog.text
    game.check_judges({"referee": BotPlayer(game, "random")})
    assert "of 8 plain messages" in caplog.text


def test_a_model_that_cannot_referee_is_refused(tmp_path):
    with pytest.raises(selfplay.SelfplayError, match=r"players\.referee .* misread \d of 8 plain messages"):
        selfplay.evaluate("env=mindflayer", "env.view=transcript", "env.referee=model", "model=tiny", run_dir=tmp_path)
