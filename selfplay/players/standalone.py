"""A trained language model outside its game, which answers any number of prompts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from selfplay.config.sections import ModelConfig, SamplingConfig
from selfplay.core.decision import Decision
from selfplay.core.episode import Reply
from selfplay.core.seeds import fingerprint
from selfplay.lm.hub import check_available, on_hub
from selfplay.lm.loading import load_model
from selfplay.lm.lora.adapters import NO_ADAPTER, Adapter
from selfplay.lm.player import ModelPlayer
from selfplay.lm.sampling.predictor import Predictor
from selfplay.lm.sampling.sampler import LocalSampler
from selfplay.players.sources import ModelSource
from selfplay.runs.fingerprints import fingerprint_of
from selfplay.support.errors import SelfplayError

MAX_BATCH = 256


class StandalonePlayer:
    """Answers in batches that fit the KV cache. A prompt that is too long, or cannot be encoded, fails alone."""

    def __init__(self, player: ModelPlayer) -> None:
        self.name, self.player = player.name, player
        self._capacity = cache.capacity if (cache := player.sampler.predictor.cache) else math.inf

    @property
    def version(self) -> str:
        """Identify the weights and the settings that decide its replies."""
        player, model = self.player, self.player.sampler.predictor.model
        base = (model.config.name, model.revision) if on_hub(model.config) else fingerprint_of(Path(model.name_or_path))
        return fingerprint([base, model.config.four_bit, player.adapter.version, repr(player.settings), player.greedy])

    def answer(self, decisions: Sequence[Decision], seeds: Sequence[int]) -> list[Reply]:
        replies, lengths, settings = {}, {}, self.player.settings
        for index, decision in enumerate(decisions):
            try:
                limit = min(settings.max_tokens, getattr(decision.form, "max_tokens", None) or settings.max_tokens)
                lengths[index] = len(self.player.prompt(decision)) + limit + settings.reasoning_tokens
            except SelfplayError as error:
                replies[index] = Reply("", failure=str(error))
        for batch in self._batches(lengths):
            try:
                answers = self.player.answer([decisions[index] for index in batch], [seeds[index] for index in batch])
            except SelfplayError as error:
                if lengths[batch[0]] <= self._capacity:
                    raise
                answers = [Reply("", failure=str(error))]
            replies.update(zip(batch, answers, strict=True))
        return [replies[index] for index in range(len(decisions))]

    def _batches(self, lengths: Mapping[int, int]) -> Iterator[list[int]]:
        """Sequences that evict each other would be computed again for every token."""
        batch: list[int] = []
        tokens = 0
        for index, length in lengths.items():
            if batch and (len(batch) == MAX_BATCH or tokens + length > self._capacity):
                yield batch
                batch, tokens = [], 0
            batch.append(index)
            tokens += length
        if batch:
            yield batch


def standalone_players(sources: Mapping[str, ModelSource], greedy: bool) -> dict[str, StandalonePlayer]:
    """Load each policy with the sampling of its source, and each base model once."""
    samplers: dict[ModelConfig, LocalSampler] = {}
    players = {}
    for name, source in sources.items():
        source.check_base()
        base = next(filter(source.model.loads_like, samplers), source.model)
        if base not in samplers:
            check_available(base)
            samplers[base] = LocalSampler(Predictor(load_model(base)))
        sampler, folder = samplers[base], source.adapters.get(name)
        model, settings = sampler.predictor.model, SamplingConfig.read(source.sampling, "sampling")
        adapter = model.lora.fit(Adapter.load(folder), folder) if folder else NO_ADAPTER
        players[name] = StandalonePlayer(ModelPlayer(name, model.chat, sampler, adapter, settings, greedy))
    return players
