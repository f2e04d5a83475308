"""How a conversation game reads a user's rows. A row that it could not play is found here, before training."""

from collections.abc import Callable, Collection, Sequence

from selfplay.data.rows import SPLITS, Reading, Row, shown_id
from selfplay.games.conversation.parts import Part
from selfplay.games.conversation.script import Step
from selfplay.games.conversation.templates import MAX_PROMPT_CHARACTERS, Template
from selfplay.games.conversation.tools.equipment import Equipment
from selfplay.support.errors import SelfplayError


class GameReading(Reading):
    def __init__(
        self,
        prepare: Callable[[Row], Row],
        steps: Sequence[Step],
        parts: Sequence[Part],
        roles: Collection[str],
        split_fields: Sequence[str] | None,
        tools: Equipment,
    ) -> None:
        """By default rows are split by every field that some speaker is shown."""
        self._prepare, self._steps, self._parts, self._roles = prepare, list(dict.fromkeys(steps)), parts, roles
        shown = {name for step in steps if step.is_speech for template in step.shown for name in template.fields}
        self.split_fields = split_fields or sorted(shown)
        self._tools, self.draws_tasks = tools, tools.resets
        self._fitted: dict[int, tuple[Row, list[Part]]] = {}
        """The parts that may apply to each row, kept from `fit` until `check`, so that a `when` is evaluated once."""

    @property
    def templates(self) -> list[Template]:
        conditions = [part.when for part in self._parts if part.when]
        return [*(template for step in self._steps for template in step.templates), *conditions]

    def prepared(self, row: Row) -> Row:
        return self._prepare(row)

    def fit(self, rows: Sequence[Row]) -> None:
        for template in self.templates:
            template.check(list(rows[0]), self._roles)
        if self._tools.resets:
            self._split_by_reset(rows)
        problems = []
        self._fitted = {}
        for row in rows:
            try:
                self._fitted[id(row)] = row, self._parts_for(row)
            except SelfplayError as error:  # `check` reports it as a fault of this row
                problems.append(error)
        if not self._fitted:
            raise problems[0]
        for part in self._parts:
            part.fit([row for row, parts in self._fitted.values() if part in parts])

    def _split_by_reset(self, rows: Sequence[Row]) -> None:
        """Rows that share their prompt get their task from `reset`, so they are split by what it is given."""
        shown = list(self.split_fields)

        def distinct(columns: Sequence[str]) -> int:
            return len({shown_id(row, [*shown, *columns]) for row in rows})

        for columns in ([], *self._tools.reset_columns(rows[0].columns)):
            # A split by the choice of environment alone would train on some environments and test on the others.
            if distinct(columns) >= len(SPLITS) and distinct(self._tools.without_routing(columns)) > 1:
                self.split_fields = [*shown, *columns]
                return

    def _parts_for(self, row: Row) -> list[Part]:
        return [part for part in self._parts if part.may_apply(row)]

    def check(self, row: Row) -> None:
        """A template that reads replies cannot be filled in yet, so only the length of its fields is checked."""
        for step in self._steps:
            is_due = not step.when or (not step.when.speakers and step.when(row, {}))
            for template in step.templates:
                if is_due and not template.speakers:
                    template(row, {})
                elif any(len(str(row.get(name))) > MAX_PROMPT_CHARACTERS for name in template.fields):
                    raise SelfplayError(f"{template.key}, on {row.where}: over {MAX_PROMPT_CHARACTERS:,} characters")
        self._tools.check(row)
        parts = self._fitted.pop(id(row))[1] if id(row) in self._fitted else self._parts_for(row)
        for part in parts:
            part.check(row)
