"""A run's past adapters, read from its folder when they are needed."""

from functools import lru_cache

from selfplay.lm.adapters import Adapter
from selfplay.lm.model import LanguageModel
from selfplay.runs.folder import RunFolder

IN_MEMORY = 8


class Snapshots:
    def __init__(self, run: RunFolder, model: LanguageModel) -> None:
        self._run, self._model = run, model
        self.adapter = lru_cache(IN_MEMORY)(self._load)

    def _load(self, policy: str, round_number: int) -> Adapter:
        folder = self._run.snapshot_folder(round_number) / policy
        return self._model.lora.fit(Adapter.load(folder), folder)
