"""What the games that deal a user's rows have in common: loading the rows, their splits and their pools."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from selfplay.core.decision import Messages
from selfplay.core.game import Game, RowPool
from selfplay.core.schemas import Json
from selfplay.core.seeds import Split
from selfplay.data.kept_splits import keep, record_of
from selfplay.data.row import prompt_id
from selfplay.data.rows import SPLITS, Dataset, Reading, Row, StoredRows, load_rows
from selfplay.games.conversation.declaration import RowOptions


class RowGame(Game):
    options: RowOptions
    keeps_completions = True
    data: Dataset | None

    def load(self, source: str, reading: Reading) -> Dataset:
        settings = self.options
        self.data = data = load_rows(
            source,
            encoding=settings.encoding,
            options=settings.data_options,
            reading=reading,
            split_by=settings.split_by,
        )
        self.splits_rows, self.rows_set_aside = isinstance(data, StoredRows), len(data.set_aside)
        return data

    @property
    def any_split(self) -> Split:
        """Rows that are meant for evaluation alone have no training split."""
        return "test" if self.data and self.data.rows("train") == [] else "train"

    def split_record(self) -> Json:
        return record_of(self.data) if isinstance(self.data, StoredRows) else {}

    def keep_splits(self, records: Sequence[Json]) -> None:
        if isinstance(self.data, StoredRows):
            keep(self.data, records)

    def holds_out(self, prompt: Messages) -> bool:
        asked = [message for message in prompt if message["role"] != "system"]
        return not self._held_out_prompts.isdisjoint({prompt_id(prompt), prompt_id(asked)})

    @cached_property
    def _held_out_prompts(self) -> set[str]:
        if self.data is None or self.data.split_by == "row":
            return set()
        return {row.prompt_id for split in SPLITS[1:] for row in self.data.rows(split) or ()}

    def row_pools(self, policy: str) -> Mapping[str, RowPool]:
        return {name: RowPool(len(rows)) for name, rows in self.pools.items()}

    @property
    def pools(self) -> Mapping[str, Sequence[Row]]:
        """These are the stored training rows, by kind."""
        return {"rows": self.data.rows("train")} if isinstance(self.data, StoredRows) else {}
