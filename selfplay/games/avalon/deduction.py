"""These bots reason about the deal: `logic` by what the quests exclude, and `bayes` by proposals and ballots too."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import combinations
from math import comb, prod
from random import Random

from selfplay.core.decision import Decision
from selfplay.games.avalon.bots import BOTS, one_of
from selfplay.games.avalon.forms import APPROVE, FAIL, REJECT, SUCCESS
from selfplay.games.avalon.rules import MAX_PROPOSALS, Board, Knowledge, Proposal, Rules, Sight, Team, servant_in
from selfplay.games.avalon.talk import Placement, placements

_APPROVES = {"merlin": (0.85, 0.15), "evil": (0.2, 0.85)}
"""`bayes` takes these as a role's chances of approving a clean team, and one with Evil aboard."""
_SERVANT_APPROVES = {True: 0.6, False: 0.15}
"""A Servant's chance goes by whether it is aboard."""
_OFF_SCRIPT = 0.2
"""This often, a leader who sees Evil is taken to propose at random."""
_HOLDS_BACK = 0.1
"""This often, a team with enough Evil aboard is taken to show no fail."""
COVER = 0.2
"""This often, Merlin acts as a Servant would in his seat."""
_NEARLY_BEST = 0.7

Deal = tuple[Placement, int | None]
"""This is where Evil and Merlin sit, which is all of a deal that the model of the roles depends on."""


def _teams(board: Board, without: Placement = frozenset()) -> list[Team]:
    return list(combinations((seat for seat in range(board.rules.players) if seat not in without), board.team_size))


def logic(decision: Decision, seed: int) -> str:
    """Play as DeepRole's LogicBot does, which draws a deal that fits for each decision and takes it to be true."""
    known: Knowledge = decision.knowledge
    board, phase = known.board, known.aside or known.board.phase
    fitting = placements(board.rules, known.sight, board.quests)
    if phase == "vote":
        clean = Random(seed).choice(fitting).isdisjoint((board.leader, *board.team))
        return APPROVE if board.last_proposal or clean != known.is_evil else REJECT
    if phase == "quest":
        return FAIL if known.is_evil else SUCCESS
    if phase == "propose":
        teams = _teams(board) if known.is_evil else [team for evil in fitting for team in _teams(board, evil)]
        return one_of(decision, teams, seed)
    return BOTS["naive"](decision, seed)


@cache
def _deals(rules: Rules) -> tuple[Deal, ...]:
    seats = range(rules.players)
    seatings = map(frozenset, combinations(seats, rules.evil))
    return tuple(
        (evil, merlin) for evil in seatings for merlin in (seats if rules.shooter else [None]) if merlin not in evil
    )


def _likelihood(rules: Rules, deal: Deal, proposal: Proposal, is_fifth: bool) -> float:
    (evil, merlin), (leader, team, ballots, _) = deal, proposal
    tainted = not evil.isdisjoint(team)
    clean_share = comb(rules.players - rules.evil, len(team)) / comb(rules.players, len(team))
    chance = 1.0
    if leader == merlin or leader in evil:
        scripted = tainted / (1 - clean_share) if leader in evil else (not tainted) / clean_share
        chance = _OFF_SCRIPT + (1 - _OFF_SCRIPT) * scripted
    for seat, approved in enumerate(() if is_fifth else ballots):  # nobody can afford to vote their mind on a fifth
        role = "evil" if seat in evil else "merlin" if seat == merlin else None
        approves = _APPROVES[role][tainted] if role else _SERVANT_APPROVES[seat in team]
        chance *= approves if approved else 1 - approves
    return chance


@lru_cache(maxsize=4096)
def _public_weights(rules: Rules, proposals: tuple[Proposal, ...]) -> tuple[float, ...]:
    if not proposals:
        return (1.0,) * len(_deals(rules))
    before = proposals[-MAX_PROPOSALS:-1]
    is_fifth = len(before) == MAX_PROPOSALS - 1 and not any(proposal.sent for proposal in before)
    pairs = zip(_deals(rules), _public_weights(rules, proposals[:-1]), strict=True)
    return tuple(weight * _likelihood(rules, deal, proposals[-1], is_fifth) for deal, weight in pairs)


def belief(board: Board, sight: Sight) -> dict[Deal, float]:
    """Weigh each deal that the seat cannot exclude by the chance of all that has been proposed and voted."""
    passed = [quest.team for quest in board.quests if not quest.fails]
    by_quests = {
        evil: prod(_HOLDS_BACK for team in passed if not evil.isdisjoint(team))
        for evil in placements(board.rules, sight, board.quests)
    }
    return {
        (evil, merlin): weight * by_quests[evil]
        for (evil, merlin), weight in zip(
            _deals(board.rules), _public_weights(board.rules, board.proposals), strict=True
        )
        if evil in by_quests
        and (merlin == sight.seat) == (sight.role == "merlin")
        and merlin in (sight.mages or [merlin])
    }


def _likeliest(chances: dict[Team, float]) -> Sequence[Team]:
    top = max(chances.values())
    return [seats for seats, chance in chances.items() if chance >= top * (1 - 1e-9)]


def bayes(decision: Decision, seed: int) -> str:
    """Good backs the teams likeliest to be clean. Evil plays as `naive` does, but shoots the likeliest Merlin."""
    known: Knowledge = decision.knowledge
    board, sight, phase = known.board, known.sight, known.aside or known.board.phase
    chances: dict[Team, float] = defaultdict(float)
    if phase == "assassinate":
        for (_, merlin), weight in belief(board, sight).items():
            chances[(int(merlin or 0),)] += weight
        return one_of(decision, _likeliest(chances), seed)
    if known.is_evil or phase not in ("propose", "vote"):
        return BOTS["naive"](decision, seed)
    if sight.role == "merlin" and phase == "vote" and Random(seed).random() < COVER:
        sight = servant_in(sight.seat)
    by_evil: dict[Placement, float] = defaultdict(float)
    for (evil, _), weight in belief(board, sight).items():
        by_evil[evil] += weight
    for team in _teams(board):
        chances[team] = sum(weight for evil, weight in by_evil.items() if evil.isdisjoint(team))
    if phase == "propose":
        return one_of(decision, _likeliest(chances), seed)
    return APPROVE if board.last_proposal or chances[board.team] >= _NEARLY_BEST * max(chances.values()) else REJECT
