"""Values each option of a decision by playouts: copies of the true state, played to the end."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from selfplay.arena.arena import Match, play_lazily, replayed
from selfplay.core.episode import Episode, Player, Reply, Turn
from selfplay.core.forms import Choice
from selfplay.core.game import Game, Outcome
from selfplay.core.seeds import derive

IN_FLIGHT = 64


def option_values(
    episode: Episode,
    options: Mapping[int, Choice],
    players: Sequence[Player],
    playouts: int,
    seed: int,
    outcomes: Sequence[Outcome] = (),
    index: int = 0,
) -> dict[int, list[float]]:
    """Return the deciding seat's mean return after each option, for the turn indices in `options`.

    The n-th playouts of all options share their random numbers, and if one is discarded, all are left out. Seats that
    decided at the same time are played by `players` too, since an untrained team mate's ballot would drown the seat's.
    `Game.settle` sees each playout in place of the episode, which is at `index` among the step's `outcomes`.
    """
    branches: list[tuple[int, Game]] = []  # a turn, once for each of its playouts

    def matches() -> Iterator[Match]:
        for state, turns in replayed(episode):
            for turn in filter(options.__contains__, turns):
                decision = episode.turns[turn].decision
                simultaneous = [episode.turns[other].decision for other in turns if other != turn]
                for playout in range(playouts):
                    common_seed = derive(seed, episode.seed, turn, playout)
                    branches.append((turn, state.game))
                    others = [
                        Turn(d, *players[d.seat].answer([d], [derive(common_seed, d.seat)])) for d in simultaneous
                    ]
                    for option in options[turn].options:
                        fork = state.fork(common_seed)
                        fork.apply_turns([*others, Turn(decision, Reply(option))])
                        yield Match(fork, players, common_seed, group=len(branches) - 1)

    by_branch: dict[int, list[Outcome]] = defaultdict(list)
    for ended in play_lazily(matches(), IN_FLIGHT):
        if ended.counts:
            by_branch[ended.group].append(Outcome(episode.group, ended.returns, ended.details))
    returns: dict[int, list[list[float]]] = defaultdict(list)
    for branch, by_option in by_branch.items():
        turn, game = branches[branch]
        if len(by_option) == len(options[turn].options):
            seat = episode.turns[turn].decision.seat
            returns[turn].append([_settled(game, outcome, outcomes, index)[seat] for outcome in by_option])
    return {turn: [fmean(column) for column in zip(*rows, strict=True)] for turn, rows in returns.items()}


def _settled(game: Game, playout: Outcome, outcomes: Sequence[Outcome], index: int) -> list[float]:
    """Return the rewards that `playout` would have got as the step's match at `index`."""
    if type(game).settle is Game.settle:
        return playout.returns
    rewards = game.settle([*outcomes[:index], playout, *outcomes[index + 1 :]])
    return playout.returns if rewards is None else rewards[index]
