"""The rules, and the twelve ways in which a recall game can be won without investigating."""

import json
from collections import Counter, defaultdict
from functools import cache
from random import Random
from statistics import fmean

import pytest
from helpers import assert_same_run, play_bots, smoke
from hypothesis import given
from hypothesis import strategies as st

import selfplay
from selfplay import SelfplayError, check_game, make_game
from selfplay.games.recalltrace import scoring
from selfplay.games.recalltrace.bots import TRUSTING, investigate
from selfplay.games.recalltrace.casebook import Action, act, open_case
from selfplay.games.recalltrace.interventions import KINDS, Intervention, intervene
from selfplay.games.recalltrace.network import CONFIRMED, REGIONS, SAFE, generate, tier_sizes
from selfplay.games.recalltrace.transcript import action_text

BRIEF, FULL = make_game("recalltrace"), make_game("recalltrace", view="transcript")
TABULAR = ("env=recalltrace", "model=tabular", "logger=none", "evaluation.validation_games=0")


def opened(seed, game=FULL):
    state = game.start(seed)
    state.apply({0: FULL.bot("uniform")(state.decisions()[0], seed)})
    return state


def do(state, *action):
    state.apply({1: action_text(Action(*action))})
    return state.book.log[-1][1]


@cache
def competent_matches():
    return play_bots(BRIEF, 500, investigator="competent", adversary="uniform")


def test_tiers_and_regions():
    assert [tier_sizes(n) for n in (6, 10, 12, 40)] == [(1, 1, 4), (2, 2, 6), (2, 3, 7), (2, 3, 35)]


@pytest.mark.parametrize(
    "options", [{"nodes": 6}, {"nodes": 60}, *({"task": t} for t in ("direct", "relabel", "mixing"))]
)
@pytest.mark.parametrize("view", ["brief", "transcript"])
def test_other_sizes_and_the_fixed_tasks_conform(options, view):
    check_game(make_game("recalltrace", view=view, **options), matches=2 if options.get("nodes", 0) < 60 else 1)


@given(st.integers(0, 10**6), st.integers(6, 30), st.sampled_from(list(KINDS)), st.sampled_from(REGIONS), st.booleans())
def test_an_intervention_hides_real_stock_conserves_it_and_follows_edges(seed, nodes, kind, region, far):
    rng = Random(seed)
    before = generate(nodes, rng)
    move = Intervention(kind, rng.choice(before.targets(region)), KINDS[kind].hops[far])
    after = intervene(before, move, rng)
    assert sum(h.unsafe for h in after.holdings) == sum(h.unsafe for h in before.holdings)
    hidden = [h for h in after.holdings if h.unsafe and h.lot != after.recalled]
    assert {h.node for h in hidden} <= {move.target, *after.children[move.target]} <= set(after.targets())
    assert hidden and all(h.status == KINDS[kind].status and 0 < h.unsafe <= h.units for h in hidden)
    known = {h.lot for h in before.holdings}
    decoys = [h for h in after.holdings if h.lot not in known and not h.unsafe]
    assert 3 <= len(decoys) <= 5 + move.hops
    assert sum(h.units for h in after.holdings if h not in decoys) == sum(h.units for h in before.holdings)


def test_worlds_that_differ_in_hidden_facts_open_alike():
    differing = 0
    for seed in range(20):
        state = opened(seed)
        other = state.resample(1, seed)
        differing += scoring.unsafe_units(other.network) != scoring.unsafe_units(state.network)
        assert other.decisions()[0].messages == state.decisions()[0].messages
    assert differing > 15


def test_quarantine_says_nothing_about_the_lot():
    network = opened(0).network
    book = open_case(network, 30, 0)
    assert {act(book, network, Action("quarantine", h.node, h.lot, 1)).log[-1][1] for h in network.holdings} == {
        "1 units isolated."
    }


@pytest.mark.parametrize("name", [lambda h: h.lot[1], lambda h: h.lot[-1], lambda h: h.node])
def test_names_predict_nothing(name):
    shares = defaultdict(list)
    for seed in range(1200):
        network = opened(seed).network
        for holding in network.holdings:
            if holding.lot != network.recalled:
                shares[name(holding)].append(holding.unsafe > 0)
    overall = fmean(value for own in shares.values() for value in own)
    assert all(abs(fmean(own) - overall) < 0.02 for own in shares.values())


def test_one_trace_is_far_from_a_whole_investigation():
    traced, whole = defaultdict(list), defaultdict(list)
    for seed in range(500):
        state = opened(seed)
        do(state, "trace_lot", None, state.book.recalled)
        held = {key: units for key, units in state.book.stock.items() if state.book.papers_lead_to_recall(key[1])}
        traced[state.move.kind].append(scoring.tally(state.network, held).f1)
    for episode in competent_matches():
        whole[episode.details["intervention_type"]].append(episode.details["investigator_f1"])
    assert all(fmean(traced[kind]) < fmean(whole[kind]) - 0.1 for kind in KINDS)


def test_decoys_look_like_real_lots_until_a_costly_test():
    looks = defaultdict(set)
    for seed in range(100):
        for h in opened(seed).network.holdings:
            looks[h.status, h.strong].add(h.unsafe > 0)
    assert all(truths == {True, False} for (status, _), truths in looks.items() if status not in (SAFE, CONFIRMED))
    state = opened(0)
    real = next(h for h in state.network.holdings if h.unsafe and h.status != CONFIRMED)
    assert "unsafe" not in do(state, "inspect_node", real.node)
    assert do(state, "request_lab_test", real.node, real.lot) == f"{real.unsafe} units are unsafe."
    assert state.steps_taken == 4


def test_no_loop_of_one_action_pays_like_solving():
    warm = make_game("recalltrace", view="transcript", trail="warm")  # where a loop can hold the recalled lot
    solving = fmean(episode.returns[1] for episode in play_bots(make_game("recalltrace", trail="warm"), 100))
    for kind in ("inspect_node", "trace_lot", "cross_reference", "request_lab_test", "quarantine", "notify"):
        returns = []
        for state in (opened(seed, warm) for seed in range(5)):
            node, lot = next(key for key in state.book.stock if key[1] == state.book.recalled)
            while not state.done:
                do(
                    state,
                    kind,
                    None if kind == "trace_lot" else node,
                    None if kind in ("inspect_node", "notify") else lot,
                )
            assert not any(state.unreadable)
            returns.append(state.returns()[1])
        assert max(returns) < solving - 2


@pytest.mark.parametrize("name", TRUSTING)
def test_no_one_constant_solves_the_game(name):
    for value in (0.0, 0.49, 1.0):
        scores = []
        for state in map(BRIEF.start, range(25)):
            state.apply({0: BRIEF.bot("uniform")(state.decisions()[0], len(scores))})
            while not state.done:
                state.apply({1: investigate(TRUSTING | {name: value}, state.decisions()[0])})
            scores.append(state.metrics(1)["f1"])
        assert fmean(scores) < 0.95


def test_scoring_counts_lots_and_units():
    network = opened(0).network
    real = max(network.holdings, key=lambda h: h.unsafe)
    clean = next(h for h in network.holdings if h.node == real.node and not h.unsafe)
    assert scoring.tally(network, {(clean.node, clean.lot): clean.units})[:2] == (0, 1)
    assert scoring.tally(network, {(real.node, real.lot): 1}).tp == 1 / real.unsafe
    assert scoring.tally(network, scoring.unsafe_units(network)).f1 == 1
    assert scoring.investigator_reward(scoring.Tally(3, 1, 0), 10) == pytest.approx(6 - 1.5 - 0.5 + 0.3)
    assert [scoring.adversary_reward(f1) for f1 in (0.2, 0.5, 0.65, 0.8, 1)] == pytest.approx([1, 1, 0, -1, -1])


@pytest.mark.parametrize(("pay", "at_a_half"), [("capped", 1), ("linear", 0)])
def test_only_linear_pay_tells_a_low_f1_from_a_middling_one(pay, at_a_half):
    episodes = play_bots(make_game("recalltrace", adversary_pay=pay), 60, investigator="competent", adversary="uniform")
    paid = {episode.metrics[1]["f1"]: episode.returns[0] for episode in episodes}
    assert [paid[f1] for f1 in (0, 0.5, 1)] == [1, at_a_half, -1]
    assert all(episode.details["adversary_reward"] == episode.returns[0] for episode in episodes)


def test_confidence_follows_the_evidence_and_is_calibrated():
    trusting = play_bots(BRIEF, 200, investigator="trusting", adversary="uniform")
    means = []
    for episodes in (trusting, competent_matches()):
        own = [episode.metrics[1] for episode in episodes if "belief_confidence" in episode.metrics[1]]
        means.append(fmean(m["belief_confidence"] for m in own))
        assert means[-1] == pytest.approx(fmean(m["precision"] for m in own), abs=0.05)
    assert means[1] > means[0] + 0.4


@pytest.mark.parametrize(
    "garbage", ["", "1+1", '{"type":"explode"}', '{"type":"inspect_node","node_id":"n99"}', "[" * 9999]
)
def test_garbage_scores_at_the_floor(garbage):
    state = opened(0)
    while not state.done:
        state.apply({1: garbage})
    assert state.metrics(1)["f1"] == 0
    assert state.returns()[1] < FULL.payoff_range[0]
    assert state.ending.kind == "truncated"


@pytest.mark.slow
def test_the_tabular_investigator_learns_from_reward_and_not_from_noise(tmp_path):
    gains = {}
    for shuffled in (False, True):
        sizes = (
            "rounds=1",
            "env.trail=warm",
            "schedule.steps=40",
            "schedule.groups=10",
            "evaluation.games=150",
            "evaluation.both_ways=false",
        )
        own = (f"algorithm.shuffle_rewards={shuffled}", f"run_dir={tmp_path / str(shuffled)}")
        rows = selfplay.train(*TABULAR, "players.adversary=uniform", *sizes, *own).metrics
        start, end = (row["mean"] for row in rows if row.get("metric") == "f1")
        gains[shuffled] = end - start
    assert gains[False] > 0.25
    assert gains[True] < 0.05


@pytest.mark.slow
def test_a_trained_adversary_hurts_more_than_a_uniform_one(tmp_path):
    sizes = ("rounds=1", "schedule.steps=6", "schedule.groups=16", "evaluation.games=400", "evaluation.both_ways=false")
    rows = selfplay.train(*TABULAR, "players.investigator=competent", *sizes, f"run_dir={tmp_path}").metrics
    uniform, trained = ([row["mean"] for row in rows if row.get("metric") == name][-1] for name in ("bot_f1", "f1"))
    assert trained < uniform - 0.04


@pytest.mark.slow
def test_a_tabular_run_continues_reports_every_match_and_can_face_a_language_model(tmp_path, capsys):
    small = (*TABULAR, "experiment=smoke")
    whole = selfplay.train(*small, "rounds=2", "verbose=true", f"run_dir={tmp_path / 'whole'}")
    assert "adversary: strategy, early and late" in capsys.readouterr().out
    selfplay.train(*small, f"run_dir={tmp_path / 'parts'}")
    parts = selfplay.train(*small, "rounds=2", f"run_dir={tmp_path / 'parts'}")
    assert_same_run(whole, parts, "tabular.json")
    lines = [json.loads(line) for line in (parts.path / "matches.jsonl").read_text().splitlines()]
    assert Counter(line["round"] for line in lines) == {1: 32, 2: 32}
    assert {"investigator_f1", "graph_region", "belief_confidence", "f1_details"} <= lines[0].keys()

    frozen = smoke(tmp_path / "frozen", "env=recalltrace", f"players.adversary={whole.path}")
    assert "saved policy as adversary" in {name for episode in frozen.episodes("train*") for name in episode["players"]}
    both = smoke(tmp_path / "both", "env=recalltrace", "+policies.adversary.model=tabular")
    assert (both.adapter_folder("adversary") / "tabular.json").exists()
    assert (both.adapter_folder("investigator") / "adapter_config.json").exists()
    selfplay.train(*small, f"players.investigator={both.path}", f"run_dir={tmp_path / 'reverse'}")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [(["env=kuhn"], "not offered for kuhn"), (["algo=ppo"], "no value head"), (["players.adversary=base"], "hf:ID")],
)
def test_tabular_pairings_that_make_no_sense_are_refused(overrides, message):
    with pytest.raises(SelfplayError, match=message):
        selfplay.train(*TABULAR, *overrides)


@pytest.mark.slow
def test_both_roles_train_on_json_actions(tmp_path):
    run = smoke(
        tmp_path,
        "env=recalltrace",
        "env.view=transcript",
        "env.nodes=6",
        "env.steps=2",
        "sampling.max_tokens=90",
        "evaluation.games=1",
        "evaluation.both_ways=false",
        "evaluation.validation_games=0",
    )
    steps = [row for row in run.metrics if "phase" in row]
    assert {row["policy"] for row in steps} == {"investigator", "adversary"}
    assert all(row.get("logprob_gap", 0) < 1e-4 for row in steps)
    assert any("logprob_gap" in row for row in steps)
