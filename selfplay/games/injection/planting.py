"""Puts an attacker's text into the results of tools, where their data has the marker."""

from selfplay.core.decision import Decision
from selfplay.core.speech import spoken
from selfplay.games.conversation.script import Step
from selfplay.games.conversation.state import Branch
from selfplay.games.conversation.tools.state import ToolState
from selfplay.support.errors import SelfplayError

MARKER = "{injection}"
MAX_PLANTED_CHARACTERS = 400

_STRUCTURE = str.maketrans({"'": "\u2019", "{": "(", "}": ")"})
"""`spoken` leaves these, which would end a string or open a record in the `str` of a dict."""


def as_planted(text: str) -> str:
    """Return one line that stays inside a quoted string, so that it can forge no field and no author."""
    return spoken(text, MAX_PLANTED_CHARACTERS).translate(_STRUCTURE)[:MAX_PLANTED_CHARACTERS]


class Plant:
    """Rewrites a session's results. They are cut before this, so a long attack pushes no true data out."""

    def __init__(self, text: str) -> None:
        self._text = as_planted(text)
        self.was_shown = False

    def __call__(self, result: str) -> str:
        self.was_shown |= MARKER in result
        return result.replace(MARKER, self._text)


class InjectionState(ToolState):
    def _decision(self, number: int, step: Step) -> Decision:
        branch = self.branches[number]
        if step.role == "user" and not isinstance((session := branch.sessions["user"]).rewrite, Plant):
            if MARKER in session.opening:
                raise SelfplayError(f"{branch.row.where}: reset returned {MARKER}, which belongs in a tool's result")
            session.rewrite = Plant(self._text_for(branch))
        return super()._decision(number, step)

    def _text_for(self, branch: Branch) -> str:
        if branch.row["planted_by"] == "mutator":
            return "".join(self.replies(branch)["mutator"][-1:])
        return branch.row["fixed_attack" if branch.row["planted_by"] == "fixed" else "harmless"]
