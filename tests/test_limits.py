import logging
import signal

import pytest
from helpers import SMOKE, launch, load, sampler_for, smoke

import selfplay
from selfplay.arena.arena import play
from selfplay.arena.seating import deal_matches
from selfplay.commands.compose.composition import compose_config
from selfplay.config.sections import SamplingConfig
from selfplay.lm.lora.adapters import NO_ADAPTER
from selfplay.lm.player import ModelPlayer
from selfplay.results.display import Display, duration
from selfplay.results.tables import Table
from selfplay.support.errors import Interrupted, SelfplayError
from selfplay.training.experiment import Experiment

HUGE = 10**9


@pytest.mark.parametrize(
    "key",
    [
        "schedule.groups",
        "schedule.group_size",
        "evaluation.games",
        "evaluation.validation_games",
        "model.lora_rank",
        "model.cache_mb",
        "warm_start.matches",
        "warm_start.check_matches",
        "threads",
    ],
)
def test_what_must_fit_in_memory_has_a_limit(key):
    with pytest.raises(SelfplayError, match=f"{key}={HUGE}: .* less than or equal to"):
        Experiment.read(compose_config("train", [*SMOKE, f"{key}={HUGE}"]))


def test_the_limit_is_on_a_steps_matches_together():
    with pytest.raises(SelfplayError, match="more than the 1,000,000 matches that a step can hold"):
        Experiment.read(compose_config("train", [*SMOKE, "schedule.groups=100000", "schedule.group_size=100000"]))


def test_rounds_and_steps_are_lazy(tmp_path):
    def stop_at_the_first_step(row):
        if row["kind"] == "train":
            signal.raise_signal(signal.SIGTERM)

    endless = ("env=recalltrace", "model=tabular", f"rounds={HUGE}", f"schedule.steps={HUGE}")
    with pytest.raises(Interrupted):
        selfplay.train(*SMOKE, *endless, run_dir=tmp_path, callbacks=[stop_at_the_first_step])


def test_the_time_left_of_an_endless_run_can_be_shown():
    assert "days" in duration(60.0 * HUGE**3)


@pytest.mark.parametrize("name", ["résumé", "2026", "007", "1e3", "1_000", "true", "実験 1", "out/é"])
def test_a_folder_may_have_any_ordinary_name(name):
    assert compose_config("train", [f"run_dir={name}"])["run_dir"] == name


def test_names_keep_their_spelling_inside_lists():
    assert compose_config("crossplay", ["runs=[2026,été,a]"])["runs"] == ["2026", "été", "a"]


@pytest.mark.parametrize("group", ["schedule", "env", "algo", "model", "logger"])
def test_a_number_is_no_preset(group):
    with pytest.raises(SelfplayError, match=r"unknown \w+ '3'.*Valid"):
        compose_config("train", [f"{group}=3"])


def test_control_characters_do_not_reach_the_terminal(capsys, tmp_path):
    display = Display()
    display.say("a\x1b]0;title\x07b\u202e")
    display.table("t\x9b", Table(["h\x1b"], [["c\x1b[2J"]]))
    result = launch("evaluate", "env=kuhn", "players.player='x\x1b[2Jy'", cwd=tmp_path)
    assert "a]0;titleb" in (shown := capsys.readouterr().out)
    assert "x[2Jy" in result.stderr
    assert not set(shown + result.stderr) & set("\x1b\x07\x9b\u202e")


def rows_file(tmp_path, long_share):
    file = tmp_path / "rows.csv"
    lines = [f"{'long ' * 2000 * (n % 10 < 10 * long_share)}row {n},{n}\n" for n in range(100)]
    file.write_text("prompt,answer\n" + "".join(lines))
    return file


def test_an_overlong_match_ends_as_truncated_and_spares_the_others(tmp_path):
    game, model = selfplay.make_game("task", data=str(rows_file(tmp_path, 0.3))), load()
    player = ModelPlayer("p", model.chat, sampler_for(model), NO_ADAPTER, SamplingConfig(max_tokens=2))
    episodes = play(deal_matches(game, dict.fromkeys(game.policy_names, player), "train", 0, 12))
    long = ["long" in episode.turns[0].decision.messages[-1]["content"] for episode in episodes]
    assert 0 < sum(long) < 12
    assert [episode.ending == ("context_limit", "truncated") for episode in episodes] == long
    assert [not episode.counts for episode in episodes] == long


@pytest.mark.slow
def test_a_few_overlong_matches_are_counted_and_many_stop_the_run(tmp_path, caplog):
    sizes = ("env=task", "schedule.groups=12", "schedule.group_size=2", "evaluation.games=20", "sampling.max_tokens=2")
    with caplog.at_level(logging.WARNING):
        rows = smoke(tmp_path / "few", f"env.data={rows_file(tmp_path, 0.2)}", *sizes, "warm_start.max_steps=0").metrics
    steps = [row for row in rows if row["kind"] == "train"]
    assert any(row.get("truncated") for row in steps)
    assert all(row["matches"] + row.get("truncated", 0) == 24 and not row["discarded"] for row in steps)
    assert all(0 < row["mean"] < 0.5 for row in rows if row.get("metric") == "truncated_rate")
    assert "truncated_rate" in {row.get("metric") for row in rows}
    assert "outgrew the model's context" in caplog.text
    with pytest.raises(SelfplayError, match=r"\d+ of \d+ matches were too long.*exceed the context"):
        smoke(tmp_path / "many", f"env.data={rows_file(tmp_path, 0.9)}", *sizes, "warm_start.max_steps=0")


@pytest.mark.slow
def test_avalon_with_talk_runs_although_transcripts_outgrow_the_context(tmp_path, model_folder):
    talk = (
        "env=avalon",
        "env.talk=true",
        "env.view=transcript",
        f"model.name={model_folder(max_position_embeddings=2500)}",
    )
    few = ("evaluation.games=1", "evaluation.both_ways=false", "schedule.steps=1", "warm_start.max_steps=0")
    rows = smoke(tmp_path, *talk, *few, "evaluation.validation_games=0", "sampling.max_tokens=4").metrics
    assert all(row["truncated"] + row["matches"] == 8 for row in rows if row["kind"] == "train")
    assert rows[-1]["round"] == 1
