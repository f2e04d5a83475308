"""A named, trainable player, and all of it that a checkpoint holds."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors.torch import load_file

from selfplay.config import SamplingConfig
from selfplay.learn.learner import Learner
from selfplay.learn.optimizer import Moments, Optimizer
from selfplay.learn.warm_start import Plateau, WarmStart
from selfplay.lm.adapters import Adapter, save_tensors
from selfplay.lm.model import LanguageModel
from selfplay.lm.player import ModelPlayer
from selfplay.lm.sampler import Sampler


@dataclass
class Policy:
    model: LanguageModel
    sampler: Sampler
    sampling: SamplingConfig
    evaluation_sampling: SamplingConfig
    learner: Learner
    warm_start: WarmStart

    @property
    def adapter(self) -> Adapter:
        return self.learner.trainable.adapter

    def player(self) -> ModelPlayer:
        return ModelPlayer(self.learner.name, self.model.chat, self.sampler, self.adapter, self.sampling)

    def evaluation_player(self, greedy: bool) -> ModelPlayer:
        name, chat = self.learner.name, self.model.chat
        return ModelPlayer(name, chat, self.sampler, self.adapter, self.evaluation_sampling, greedy)

    def end_warm_start(self) -> None:
        """Anchor the KL here. Imitation's optimizer moments are on another scale, so they are dropped."""
        self.learner.reference = self.adapter
        self.learner.trainable.moments = {}

    def export(self, folder: Path) -> None:
        self.adapter.save(folder, self.model.config.name, self.model.revision)

    def save(self, folder: Path, whole_moments: Moments) -> None:
        self.export(folder)
        self.learner.reference.save(folder / "reference", self.model.config.name)
        save_tensors(whole_moments, folder / "optimizer.safetensors")
        if (head := self.learner.trainable.value_head) is not None:
            save_tensors({"value_head": head}, folder / "value_head.safetensors")
        state = {"plateau": asdict(self.warm_start.plateau), "steps": self.learner.steps}
        state |= {"baselines": self.learner.baselines, "skipped_in_a_row": self.learner.trainable.skipped_in_a_row}
        (folder / "learner.json").write_text(json.dumps(state))

    def load(self, folder: Path, optimizer: Optimizer) -> None:
        fit, trainable = self.model.lora.fit, self.learner.trainable
        trainable.adapter = fit(Adapter.load(folder), folder)
        self.learner.reference = fit(Adapter.load(folder / "reference"), folder)
        trainable.moments = optimizer.own_part(load_file(folder / "optimizer.safetensors"))
        if (file := folder / "value_head.safetensors").exists():
            trainable.value_head = load_file(file)["value_head"].to(self.model.device, copy=True)
        state = json.loads((folder / "learner.json").read_bytes())
        trainable.skipped_in_a_row = state["skipped_in_a_row"]
        self.warm_start.plateau = Plateau(**state["plateau"])
        self.learner.steps, self.learner.baselines = state["steps"], state["baselines"]
