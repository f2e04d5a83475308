"""A turn with tools: a chat that grows by calls and their results until the role answers."""

from collections.abc import Sequence
from concurrent.futures import Future

from selfplay.core.decision import Messages, with_reply
from selfplay.core.episode import Reply
from selfplay.core.forms import Form, Target, Text
from selfplay.core.tools import ToolCall, Tools, Utterance
from selfplay.data.rows import Row
from selfplay.games.conversation.script import Said, Step
from selfplay.games.conversation.tools.session import Result, Session
from selfplay.games.conversation.tools.toolbox import Toolbox
from selfplay.games.conversation.written import Written, written
from selfplay.support.errors import SelfplayError


class ToolTurn:
    def __init__(self, step: Step, session: Session, toolbox: Toolbox, messages: Messages, answer: Form) -> None:
        assert not isinstance(answer, Tools | Target)
        self.form = Tools(toolbox.text, answer)
        self._step, self._session, self._toolbox = step, session, toolbox
        self.opening = self.chat = messages
        self.pending: Future[list[Result]] | None = None
        self.is_over_the_limit = False
        self._calls: Sequence[ToolCall] = ()
        self._token_ids: list[int] = []

    @property
    def has_called(self) -> bool:
        return self.chat is not self.opening

    def call(self, reply: Reply, said: Utterance, allowed: int) -> None:
        """Begin the first `allowed` of the calls. Any others are never made."""
        *earlier, last = with_reply(self.chat, said.content)
        self.chat = [*earlier, said._replace(content=last["content"]).message]
        self._token_ids += written(reply).token_ids
        self._calls, self.is_over_the_limit = said.calls[:allowed], len(said.calls) > allowed
        self.pending = self._session.call(self._toolbox, self._calls)

    def take_results(self) -> list[Result]:
        """Wait for the pending calls, and add their results to the chat."""
        pending, self.pending = self.pending, None
        results = pending.result() if pending else []
        self.chat = [*self.chat, *map(self._session.message, self._calls, results)]
        return results

    def answered(self, reply: Reply, text: str) -> Said:
        """`text` is what the form has read in the reply."""
        as_given = reply._replace(text=Utterance.of(reply.text).content)
        as_written = written(as_given, None if isinstance(self.form.answer, Text) else text)
        as_written.token_ids = (*self._token_ids, *as_written.token_ids)
        return Said(self._step, text, self.opening, as_written, with_reply(self.chat, text))

    def unanswered(self) -> Said:
        silence = Written()
        silence.token_ids = tuple(self._token_ids)
        return Said(self._step, "", self.opening, silence, self.chat)


def with_opening(messages: Messages, opening: str, row: Row) -> Messages:
    """Append the text of `reset` to the user's last message, as TRL does. A grader's instruction stays last."""
    place = max(index for index, message in enumerate(messages) if message["role"] not in ("assistant", "tool"))
    asked, instruction = messages[place]["content"], row.get("marking_instruction") or ""
    ending = f"\n\n{instruction}" if instruction and asked.endswith(f"\n\n{instruction}") else ""
    content = asked.removesuffix(ending) + opening + ending
    opened = [*messages[:place], messages[place] | {"content": content}, *messages[place + 1 :]]
    if not any(message["content"].removesuffix(ending).strip() for message in opened):
        raise SelfplayError(f"{row.where} has no prompt, and reset returned no text either")
    return opened
