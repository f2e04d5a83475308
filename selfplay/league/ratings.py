"""Skill ratings by openskill. Each side has its own list, because beating Good is not the same job as beating Evil."""

from collections.abc import Mapping
from typing import NamedTuple

from openskill.models import PlackettLuce

_MODEL = PlackettLuce()


class Rating(NamedTuple):
    mu: float = _MODEL.mu
    sigma: float = _MODEL.sigma
    matches: int = 0


Ratings = dict[str, dict[str, Rating]]
"""By side and player. Only ratings of the same side can be compared."""


def rate(ratings: Ratings, players: Mapping[str, str], returns: Mapping[str, float]) -> None:
    """Update `ratings` from one match, given each side's player and return."""
    before = {side: ratings.setdefault(side, {}).get(players[side], Rating()) for side in returns}
    teams = [[_MODEL.rating(rating.mu, rating.sigma)] for rating in before.values()]
    ranks = [float(sum(other > earned for other in returns.values())) for earned in returns.values()]
    for (side, old), (new,) in zip(before.items(), _MODEL.rate(teams, ranks=ranks), strict=True):
        ratings[side][players[side]] = Rating(new.mu, new.sigma, old.matches + 1)
