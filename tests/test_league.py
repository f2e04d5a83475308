import gc
import json
from collections import Counter

import pytest
from helpers import assert_same_run, files_in, smoke, trainer_for
from made_up_games import School, install

import selfplay
from selfplay import SelfplayError, make_game
from selfplay.config.sections import CurriculumConfig, LeagueConfig
from selfplay.league.curriculum import Curriculum
from selfplay.league.league import League, Pairing
from selfplay.league.schedule import Phase
from selfplay.learn.policies.adapter import SNAPSHOTS_IN_MEMORY
from selfplay.lm.lora.adapters import Adapter
from selfplay.runs.folder import RunFolder

SIDES = {"good": "good", "evil": "evil"}


def changes(trainer):
    """For each phase of a round: who changed, and who sat at the table."""
    result = []
    for seed, phase in enumerate(trainer.experiment.phases):
        before = {name: policy.adapter.version for name, policy in trainer.policies.items()}
        episodes, _ = trainer.step(phase, seed)
        changed = [name for name, policy in trainer.policies.items() if policy.adapter.version != before[name]]
        result.append((changed, sorted({player for episode in episodes for player in episode.players})))
    return result


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["schedule=alternating"], [(["good"], ["evil", "good"]), (["evil"], ["evil", "good"])]),
        (["schedule=simultaneous"], [(["good", "evil"], ["evil", "good"])]),
        (["schedule=shared"], [(["shared"], ["shared"])]),
        (["schedule=fixed"], [(["good"], ["good", "naive"]), (["evil"], ["evil", "naive"])]),
        (["schedule=fixed", "players.good=base"], [(["evil"], ["evil", "tiny as good"])]),
        (["schedule=fixed", "env=kuhn", "league.bot_names=[equilibrium]"], [(["player"], ["equilibrium", "player"])]),
        (
            ["schedule.phases=[{learners:[evil]},{learners:[evil,good]}]"],
            [(["evil"], ["evil", "good"]), (["good", "evil"], ["evil", "good"])],
        ),
    ],
)
def test_who_changes_under_each_schedule(overrides, expected):
    assert changes(trainer_for("algorithm.entropy=0.1", "league.bots=0", *overrides)) == expected


@pytest.mark.slow
def test_phases_have_their_own_lengths_and_sizes(tmp_path):
    run = smoke(tmp_path, "schedule.phases=[{learners:[evil],steps:3,groups:1},{learners:[good],steps:1}]")
    assert [(row["policy"], row["matches"]) for row in run.metrics if "phase" in row] == [("evil", 4)] * 3 + [
        ("good", 8)
    ]


@pytest.mark.slow
def test_a_shared_adapter_is_reported_and_played_by_side(tmp_path):
    run = smoke(tmp_path / "run", "schedule=shared")
    assert [path.name for path in (run.path / "adapters").iterdir()] == ["shared"]
    played = selfplay.evaluate(f"players.evil={run.path}@1", "games=4", f"run_dir={tmp_path / 'played'}")
    ours, again = (
        {r["policy"]: r["mean"] for r in own.metrics if r.get("metric") == "return"} for own in (run, played)
    )
    assert (set(ours), ours["evil"]) == ({"good", "evil"}, again["evil"])


def league_with(snapshots, **mix):
    league = League(make_game("avalon"), SIDES, dict.fromkeys(SIDES, LeagueConfig(**mix)))
    for number in range(snapshots):
        league.add_snapshot(number)
    return league


@pytest.mark.parametrize("seed", range(5))
def test_each_kind_of_opponent_gets_its_share_and_few_snapshots_play(seed):
    league = league_with(50, latest=2, uniform=1, bots=1, bot_names=("naive", "random"))
    opponents = Counter(opponent for _, opponent in league.draw(["good"], 32, seed))
    assert (opponents.pop(None), opponents.pop("naive"), opponents.pop("random")) == (16, 4, 4)
    assert (opponents.total(), len(opponents) <= 2, set(opponents) <= set(range(50))) == (8, True, True)


def test_prioritised_opponents_are_those_one_loses_to():
    leagues = [league_with(4, latest=0, **{kind: 1}) for kind in ("uniform", "prioritised")]
    for league in leagues:
        for _ in range(40):
            results = [(past, {"good": -1 if past == 2 else 1, "evil": 1 if past == 2 else -1}) for past in range(4)]
            league.record([Pairing("good", past) for past in range(4)], results)
    uniform, prioritised = (
        Counter(opponent for seed in range(200) for _, opponent in league.draw(["good"], 2, seed)) for league in leagues
    )
    assert min(uniform[past] for past in range(4)) > 70
    assert prioritised[2] > 380


def test_ratings_rank_players_within_a_side_however_lopsided_the_game():
    league = league_with(2, uniform=1)
    for match in range(400):  # Good mostly loses, but less often to round 0
        good = [1 if match % every == 0 else -1 for every in (3, 20)]
        league.record(
            [Pairing("good", 0), Pairing("good", 1)], [(g, {"good": r, "evil": -r}) for g, r in enumerate(good)]
        )
    evil = league.ratings["evil"]
    assert evil["round 1"].mu > evil["round 0"].mu
    assert (set(league.ratings["good"]), evil["round 0"].matches) == ({"latest"}, 400)


def test_a_full_pool_drops_its_oldest_and_retention_spares_the_rest(tmp_path):
    run = smoke(
        tmp_path,
        "env=kuhn",
        "rounds=7",
        "league.uniform=4",
        "league.pool_size=3",
        "keep_snapshots=1",
        "keep_checkpoints=1",
    )
    league = json.loads((tmp_path / "league.json").read_bytes())
    assert league["pool"] == [5, 6, 7]
    assert set(run.snapshot_rounds()) == {0, 5, 6, 7, run.info()["best"]["player"]["round"]}
    assert {"latest", "random", "round 7"} <= league["ratings"]["first"].keys()


@pytest.mark.slow
def test_a_past_opponent_plays_with_its_own_weights(tmp_path):
    run = smoke(tmp_path, "rounds=3", "league={latest:0,bots:0,uniform:1}")
    past = [(e["players"][t["seat"]], t["tokens"]["version"]) for e in run.episodes("train-*") for t in e["turns"]]
    past = {(*name.split("@"), version) for name, version in past if "@" in name}
    assert len(past) > 2
    assert all(Adapter.load(run.snapshot_folder(int(n)) / policy).version == version for policy, n, version in past)


def test_memory_stays_bounded_with_a_hundred_snapshots(tmp_path):
    trainer = trainer_for(
        "env=kuhn",
        "league={latest:0,bots:0,uniform:1,snapshots_per_step:4}",
        "schedule.groups=8",
        run=RunFolder(tmp_path),
    )
    for number in range(100):
        trainer.policies["player"].export(RunFolder(tmp_path).snapshot_folder(number) / "player")
        trainer.matchmaker.league.add_snapshot(number)

    def adapters():
        gc.collect()
        return sum(type(thing) is Adapter for thing in gc.get_objects())

    before = adapters()
    met = {p for seed in range(12) for e in trainer.step(Phase(("player",), 1), seed)[0] for p in e.players}
    assert len(met) > 40
    assert adapters() - before <= SNAPSHOTS_IN_MEMORY + 3


def test_promotion_needs_a_full_window_at_the_bar_on_each_level():
    curriculum, levels = Curriculum(School(), CurriculumConfig(bar=0.75, window=4), ["player"]), []
    for measured in ([1, 1], [0, 0], [1, 1], [1], [1, 1, 1], [1], [1] * 9):
        curriculum.record(measured)
        levels.append(curriculum.level)
    assert levels == ["easy"] * 3 + ["medium"] * 2 + ["hard"] * 2


def test_a_misspelt_curriculum_metric_is_refused_at_once():
    with pytest.raises(SelfplayError, match="Did you mean 'return'"):
        Curriculum(School(), CurriculumConfig(bar=0, metric="retrun"), ["player"])


def test_reward_trains_on_the_named_scenarios_alone_and_a_misspelt_one_is_refused():
    curriculum = Curriculum(School(), CurriculumConfig(scenarios=["z", "x"]), ["player"])
    assert [lesson.scenario for lesson in curriculum.next_lessons(5)] == list("zxzxz")
    with pytest.raises(SelfplayError, match=r"curriculum\.scenarios: unknown scenario 'w'"):
        Curriculum(School(), CurriculumConfig(scenarios=["w"]), ["player"])


def test_a_small_games_deals_come_equally_often():
    episodes, _ = trainer_for("env=kuhn", "schedule.groups=12").step(Phase(("player",), 1), 0)
    deals = Counter(tuple(turn.decision.knowledge.card for turn in episode.turns[:2]) for episode in episodes)
    assert list(deals.values()) == [8] * 6


def test_scenarios_rotate_evenly_across_steps_and_a_group_shares_one(monkeypatch):
    install(monkeypatch, School)
    trainer = trainer_for("env=kuhn", "curriculum.bar=-9", "curriculum.window=16")
    for seed in range(3):
        trainer.step(Phase(("player",), 1), seed)
    assert trainer.experiment.game.lessons == list(zip(["easy"] * 4 + ["medium"] * 2, "xyzxyz", strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["reinforce", "ppo"])
def test_resuming_restores_pool_ratings_baselines_and_curriculum(tmp_path, monkeypatch, algorithm):
    install(monkeypatch, School)
    overrides = ["env=kuhn", f"algo={algorithm}", "league.uniform=1", "league.prioritised=2", "schedule.groups=5"]
    overrides += ["curriculum.bar=-9", "curriculum.window=50", "algorithm.anneal.steps=6"]
    smoke(tmp_path / "broken", *overrides, "rounds=2")
    broken, unbroken = (smoke(tmp_path / name, *overrides, "rounds=4") for name in ("broken", "unbroken"))
    assert_same_run(broken, unbroken)
    assert [row["level"] for row in broken.metrics if "level" in row] == ["easy"] * 3 + ["medium"] * 3 + ["hard"] * 2
    states = [files_in(max((run.path / "checkpoints").iterdir()), "learner.json") for run in (broken, unbroken)]
    assert states[0] == states[1]
    assert files_in(broken.path, "league.json") == files_in(unbroken.path, "league.json")


def test_a_run_can_start_from_anothers_adapters(smoke_run, tmp_path):
    start = [f"warm_start.start_from={smoke_run.path}@1", "warm_start.max_steps=0", "rounds=0"]
    assert files_in(smoke(tmp_path / "run", *start).path / "adapters") == files_in(smoke_run.snapshot_folder(1))
    widened = smoke(tmp_path / "other", *start, "model.lora_rank=4", "model.lora_alpha=8")
    assert files_in(widened.path / "adapters") == files_in(smoke_run.snapshot_folder(1))
