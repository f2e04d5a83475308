"""Decides by which columns rows are split, though only the agent knows which of them it shows."""

from collections.abc import Sequence
from contextlib import suppress

from selfplay.data.fields import ROW_NUMBERS, fold, squash
from selfplay.data.prompting.prompts import task_fields
from selfplay.data.rows import Reading, Row
from selfplay.support.errors import SelfplayError, unknown

_ANSWERS = {"answer", "answers", "gold", "groundtruth", "label", "target", "expected", "solution", "reference"}
_NOT_SHOWN = {*map(squash, ROW_NUMBERS), *_ANSWERS, "split"}


class AgentReading(Reading):
    """Without `shown`, the prompt's column alone decides, since fewer columns can only keep more rows together.

    A row without one is known by all but its number and its answer.
    """

    def __init__(self, shown: Sequence[str]) -> None:
        self._shown = shown
        self.split_fields = shown or ("shown",)

    def prepared(self, row: Row) -> Row:
        if self._shown:
            return row
        with suppress(SelfplayError):
            fields = task_fields(row)
            prompt = row[fields["prompt_field"]]
            # A chat's column may end with the answer, which `whole_task` leaves out.
            return Row({"shown": prompt if isinstance(fields["whole_task"], str) else fields["whole_task"]}, row.where)
        others = [row[name] for name in sorted(row, key=fold) if squash(name) not in _NOT_SHOWN]
        return Row({"shown": others} if others else {}, row.where)

    def fit(self, rows: Sequence[Row]) -> None:
        for name in self._shown:
            if not any(name in row for row in rows):
                raise SelfplayError(f"env.shown: {unknown('column', name, rows[0])}")
