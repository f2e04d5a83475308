"""The transcript view: the whole match as one seat saw it, as a chat that only ever grows."""

from collections import Counter
from collections.abc import Iterable
from functools import cache

from selfplay.core.decision import Messages
from selfplay.core.speech import quoted
from selfplay.games.avalon.forms import APPROVE, FAIL, REJECT, SUCCESS
from selfplay.games.avalon.rules import SEAT_NAMES, TEAM_SIZES, Knowledge, Rules, Sight, Team


def names(seats: Iterable[int]) -> str:
    return " ".join(SEAT_NAMES[seat] for seat in seats)


def seats_named(text: str) -> Team:
    return tuple(SEAT_NAMES.index(name) for name in text.split())


@cache
def rules_text(rules: Rules, name_seats: bool = True) -> str:
    cast = ", ".join(f"{count} {role.title()}" for role, count in Counter(rules.cast).items())
    sizes = ", ".join(str(size) for size in TEAM_SIZES[rules.players])
    seats = f", seats {names(range(rules.players))}" if name_seats else ""
    sentences = [
        f"Avalon{seats}: {rules.players - rules.evil} Good, {rules.evil} Evil ({cast}).",
        f"Quests take teams of {sizes}.",
        "A team needs a majority; "
        + ("the fifth goes regardless." if rules.fifth_team_forced else "Evil wins if five in a row are rejected."),
        "Only Evil may fail a quest; one fail sinks it"
        + (", but quest 4 takes two." if rules.threshold(3) == 2 else "."),
        "Evil wins by sinking three quests, "
        + ("or by shooting Merlin after three succeed." if rules.shooter else "and Good when three succeed."),
    ]
    if rules.shooter not in ("assassin", None):
        sentences.append(f"{'A Minion' if rules.shooter == 'minion' else str(rules.shooter).title()} takes the shot.")
    if rules.talk:
        sentences.append("Players may say anything; what stands in quotation marks is only their word.")
    if "mordred" in rules.cast and rules.shooter:
        sentences.append("Merlin does not see Mordred.")
    if "oberon" in rules.cast:
        seer = "only Merlin" if rules.merlin_sees_oberon and rules.shooter else "nobody"
        sentences.append(f"Oberon sees nobody, and {seer} sees Oberon.")
    return " ".join(sentences)


def _identity(sight: Sight) -> str:
    text = f"You are {sight.role.title()}, in seat {SEAT_NAMES[sight.seat]}."
    if sight.evil:
        text += f" Evil: {names(sight.evil)}."
    if sight.mages:
        text += f" {'Merlin and Morgana, in either order' if len(sight.mages) > 1 else 'Merlin'}: {names(sight.mages)}."
    return text


_SPEAK = "Say something to the table."


class _Chat:
    """Collects what happens between a seat's decisions into the next user message."""

    def __init__(self, known: Knowledge) -> None:
        self.messages: Messages = [{"role": "system", "content": rules_text(known.board.rules)}]
        self.news = [_identity(known.sight)]
        self._known = known

    def listen(self, occasion: int) -> None:
        for _, seat, text in (statement for statement in self._known.talk if statement.occasion == occasion):
            if seat == self._known.sight.seat:
                self.ask(_SPEAK, text)
            else:
                self.news.append(quoted(SEAT_NAMES[seat], text))

    def ask(self, question: str, reply: str | None = None) -> None:
        self.messages.append({"role": "user", "content": " ".join([*self.news, question])})
        self.news = []
        if reply is not None:
            self.messages.append({"role": "assistant", "content": reply})


def _pick(size: int) -> str:
    return f"Pick {size} seats."


def _vote(leader: int, team: Team) -> str:
    return f"{SEAT_NAMES[leader]} picks {names(team)}. {APPROVE} or {REJECT}?"


def render(known: Knowledge) -> Messages:
    seat, board = known.sight.seat, known.board
    chat = _Chat(known)
    card_question = f"{SUCCESS} or {FAIL}?" if known.is_evil else f"Play {SUCCESS}."
    quests, cards = enumerate(board.quests, start=1), iter(known.cards)

    for occasion, (leader, team, ballots, sent) in enumerate(board.proposals):
        chat.listen(occasion)
        if leader == seat:
            chat.ask(_pick(len(team)), names(team))
        chat.ask(_vote(leader, team), APPROVE if ballots[seat] else REJECT)
        approvers = names(voter for voter, approved in enumerate(ballots) if approved)
        chat.news.append(f"For: {approvers or 'nobody'}. {'Sent' if sent else 'Rejected'}.")
        number, quest = next(quests, (0, None)) if sent else (0, None)
        if quest:
            if seat in team:
                chat.ask(card_question, FAIL if next(cards) else SUCCESS)
            chat.news.append(f"Quest {number} {'sank' if quest.lost else 'succeeded'}, fails: {quest.fails}.")

    chat.listen(len(board.proposals))
    if known.aside:
        chat.ask(_SPEAK if known.aside == "speak" else f"The match is over. Name the {board.rules.evil} Evil seats.")
    elif board.phase == "propose":
        chat.ask(_pick(board.team_size))
    elif board.phase == "vote":
        if board.leader == seat:
            chat.ask(_pick(board.team_size), names(board.team))
        chat.ask(_vote(board.leader, board.team))
    elif board.phase == "quest":
        chat.ask(card_question)
    else:
        chat.ask(f"Shoot Merlin, one of: {names(known.unmarked)}.")
    return chat.messages
