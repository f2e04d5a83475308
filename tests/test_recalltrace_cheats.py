"""Under the default rules, neither the stock list nor one trace takes the place of an investigation."""

from collections import Counter, defaultdict
from functools import cache
from statistics import fmean

import pytest
from helpers import play_bots

import selfplay
from selfplay import check_game, make_game
from selfplay.games.recalltrace import scoring
from selfplay.games.recalltrace.bots import COMPETENT, investigate
from selfplay.games.recalltrace.casebook import Action, act, open_case
from selfplay.games.recalltrace.transcript import render_investigator


@cache
def default_game(view):
    return make_game("recalltrace", view=view)


@cache
def scores(view, investigator):
    episodes = play_bots(default_game(view), 100 if view == "brief" else 40, investigator=investigator)
    return fmean(e.metrics[1]["f1"] for e in episodes), fmean(e.returns[1] for e in episodes)


def opened(seed):
    game = default_game("brief")
    state = game.start(seed)
    state.apply({0: game.bot("uniform")(state.decisions()[0], seed)})
    return state


@pytest.mark.parametrize("view", ["brief", "transcript"])
def test_one_trace_finds_less_than_half_of_what_an_investigation_does(view):
    check_game(default_game(view), matches=1)
    (f1, paid), (honest_f1, honest_paid) = scores(view, "tracer"), scores(view, "competent")
    assert 0 < f1 < honest_f1 / 2
    assert paid < honest_paid / 2


def test_a_tabular_investigator_that_goes_by_papers_alone_does_no_better():
    papers_only = COMPETENT | {"quarantine_threshold": 1.0, "exploration_rate": 0.0}
    assert scores("brief", lambda d, seed: investigate(papers_only, d))[0] < scores("brief", "competent")[0] / 2


@pytest.mark.slow
def test_the_tabular_investigator_learns_to_do_far_better_than_one_trace(tmp_path):
    sizes = ("rounds=1", "schedule.steps=40", "schedule.groups=10", "evaluation.games=150")
    words = ("env=recalltrace", "model=tabular", "players.adversary=uniform", "evaluation.validation_games=0", *sizes)
    rows = selfplay.train(*words, "logger=none", f"run_dir={tmp_path}").metrics
    start, end = (row["mean"] for row in rows if row.get("metric") == "f1")
    assert end > max(start + 0.1, 2 * scores("brief", "tracer")[0])


def test_the_stock_list_does_not_show_quantities_and_an_inspection_does():
    network = opened(0).network
    doubled = network._replace(holdings=tuple(h._replace(units=2 * h.units) for h in network.holdings))
    first, second = (render_investigator(open_case(case, 30, 0), 30) for case in (network, doubled))
    assert first == second
    node, lot, units, *_ = network.holdings[0]
    assert f"{lot} ({units})" in act(open_case(network, 30, 0), network, Action("inspect_node", node)).log[-1][1]


def test_a_table_fitted_to_the_stock_list_and_one_trace_stays_far_from_an_investigation():
    cases = []
    for state in map(opened, range(1500)):
        book = act(state.book, state.network, Action("trace_lot", None, state.book.recalled))
        lots, traced = Counter(node for node, _ in book.stock), {n for n, lot in book.stock if lot in book.papers}
        looks = {
            (node, lot): (lot in book.papers, book.regions[node], min(lots[node], 4), node in traced)
            for node, lot in book.stock
        }
        cases.append((state.network, book, looks))
    seen = defaultdict(list)
    for network, _, looks in cases[:1000]:
        for holding in network.holdings:
            seen[looks[holding.node, holding.lot]].append(holding.unsafe > 0)
    pays = {look for look, unsafe in seen.items() if fmean(unsafe) > 1.5 / 3.5}  # a hit earns 2 and a miss costs 1.5
    f1 = fmean(
        scoring.tally(network, {key: units for key, units in book.stock.items() if looks[key] in pays}).f1
        for network, book, looks in cases[1000:]
    )
    assert f1 < scores("brief", "competent")[0] / 2


def test_withdrawn_stock_is_neither_listed_nor_scored_and_a_fixed_task_keeps_its_own():
    for state in map(opened, range(50)):
        assert all(lot != state.book.recalled for _, lot in state.book.stock)
        assert scoring.unsafe_units(state.network)
    fixed = make_game("recalltrace", task="direct", trail="cold").start(0)
    assert {lot for _, lot in scoring.unsafe_units(fixed.network)} == {fixed.book.recalled}
