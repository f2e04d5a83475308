"""What the tests of conversation games share."""

import json
from statistics import fmean

from selfplay import make_game
from selfplay.arena.arena import play
from selfplay.arena.seating import deal_group
from selfplay.core.episode import Reply

SUMS = [{"question": f"What is {n} + 1?", "answer": str(n + 1)} for n in range(30)]


def write_rows(folder, rows=SUMS):
    (path := folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def write_code(folder, source, name="score"):
    (path := folder / "pay.py").write_text(source)
    return f"{path}:{name}"


def task(folder, reward=None, rows=SUMS, **options):
    return make_game("task", data=write_rows(folder, rows), reward=reward, **options)


class Speaker:
    """Says a fixed text, or what a function makes of the decision."""

    def __init__(self, name, says):
        self.name, self.says = name, says

    def answer(self, decisions, seeds):
        return [Reply(self.says if isinstance(self.says, str) else self.says(d)) for d in decisions]


def converse(game, count=1, split="train", **says):
    """A role that is not named is played by the game's script."""
    script = game.bot("script")
    lineup = {role: Speaker(role, says.get(role, lambda d: script(d, hash(d.thread)))) for role in game.policies}
    return play(match for group in range(count) for match in deal_group(game, lineup, split, 0, group))


def mean_return(episodes, role):
    return fmean(fmean(e.returns[seat] for seat in seats) for e in episodes if (seats := e.seats_of(role)))


def mean_metric(episodes, role, name):
    return fmean(e.metrics[seat][name] for e in episodes for seat in e.seats_of(role) if name in e.metrics[seat])


def shown_to(episode, role):
    return [decision.messages for decision, _ in episode.turns if decision.role == role]
