"""What the talking bots conclude from talk: where Evil sits, and who knows too much."""

from functools import lru_cache

from selfplay.games.avalon.rules import Knowledge, Quest, Rules, servant_in
from selfplay.games.avalon.talk import Placement, Record, mistaken, placements

CREDENCE = 8
"""A Good speaker is taken to be this many times likelier to have been right throughout than to have erred."""
HOLDS_BACK = 0.02
"""This is taken as the chance that a team with Evil aboard shows no fail."""


@lru_cache(maxsize=4096)
def beliefs(rules: Rules, seat: int, quests: tuple[Quest, ...], records: tuple[Record, ...]) -> dict[Placement, int]:
    """Weigh each placement of Evil that fits the quests, as a Servant in `seat` does.

    Evil may say anything, so a speaker's words count only against placements in which it is Good. Nothing that Evil
    says can therefore lower the weight of the true placement.
    """
    fitting = placements(rules, servant_in(seat), quests)
    return {evil: CREDENCE ** (len(records) - mistaken(records, evil)) for evil in fitting}


def _hunches(rules: Rules, seat: int, quests: tuple[Quest, ...]) -> dict[Placement, float]:
    """Weigh the placements as a shrewd Servant would, who knows that Evil seldom lets a quest pass."""
    return {
        evil: HOLDS_BACK ** sum(not quest.fails and not evil.isdisjoint(quest.team) for quest in quests)
        for evil in placements(rules, servant_in(seat), quests)
    }


def insight(known: Knowledge) -> dict[int, float]:
    """For each of the shooter's targets, return the odds against a Servant's having guessed what that seat has said.

    A statement is judged by the quests and the true claims that had come before it, so an echo or a safe remark adds
    nothing. A false one ends the speaker's run, and takes nothing back. Talk after the last quest is not heard.
    """
    board, players = known.board, known.board.rules.players
    allies = {known.sight.seat, *known.sight.evil}
    odds = dict.fromkeys(known.unmarked, 1.0)
    runs, revealed = {seat: Record(seat) for seat in odds}, Record(known.sight.seat)
    for occasion, seat, text in known.talk:
        if seat not in runs or occasion == len(board.proposals):
            continue
        record = runs[seat].after(text, players)
        if record == runs[seat]:
            continue
        quests = board.quests[: sum(proposal.sent for proposal in board.proposals[:occasion])]
        guesses = _hunches(board.rules, seat, quests)
        if not any(allies <= evil and record.is_true(evil) for evil in guesses):
            del runs[seat]
            continue
        still_open = {evil: weight for evil, weight in guesses.items() if revealed.is_true(evil)}
        if fitting := sum(weight for evil, weight in still_open.items() if record.is_true(evil)):
            odds[seat] *= sum(still_open.values()) / fitting
            revealed = revealed.after(text, players)
        runs[seat] = record
    return odds
