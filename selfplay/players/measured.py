"""Finds the base model and sampling settings with which a saved adapter was evaluated."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from selfplay.config.commands import CommandConfig, TrainConfig
from selfplay.config.sections import TEMPLATE_KEYS, TINY, ModelConfig, SamplingConfig
from selfplay.core.options import Options
from selfplay.runs.bases import base_of
from selfplay.runs.files import absolute, exists
from selfplay.runs.fingerprints import check_base, fingerprint_of
from selfplay.runs.folder import RunFolder, run_and_snapshot, run_holding
from selfplay.runs.places import check_not_shadowed, located_config
from selfplay.support.errors import SelfplayError

MEASURED_FILE = "selfplay.json"
"""An export's settings that neither PEFT's config nor the model's can hold."""
PRECISION_KEYS = ("four_bit", "dtype")
_TEMPLATE_FILES = ("tokenizer_config.json", "chat_template.jinja", "chat_template.json")


class Measured(NamedTuple):
    model: ModelConfig
    sampling: Mapping[str, Any] = {}
    fingerprint: str | None = None
    """The digest of the base weights, if they are in a local folder."""

    def check(self, owner: object) -> None:
        check_base(self.model.name, self.fingerprint, owner)
        if self.fingerprint is None:
            check_not_shadowed(self.model.name, self.model.revision)

    def to_json(self, with_template: bool) -> dict[str, Any]:
        keys = {*PRECISION_KEYS, *(TEMPLATE_KEYS if with_template else ())}
        model = self.model.model_dump(mode="json", include=keys)
        return {"model": model, "sampling": dict(self.sampling), "base_fingerprint": self.fingerprint}


class SavedSettings(Options):
    model: Mapping[str, Any] = {}
    sampling: Mapping[str, Any] = {}
    base_fingerprint: str | None = None
    policy: str | None = None
    prompting: Mapping[str, Any] | None = None
    reads_environment: bool = False
    """Whether `${oc.env:NAME}` stands for a value in `prompting`."""


def saved_settings(export: Path) -> SavedSettings:
    file = export / MEASURED_FILE
    return SavedSettings.read(read_json(file) if file.is_file() else {}, MEASURED_FILE)


def measured_in_run(run: RunFolder, policy: str, model: ModelConfig) -> Measured:
    """Read a policy's settings from its run. The command's `model` says how to run the base, and where it is now."""
    config, (_, stored, revision, fingerprint) = located_config(run), base_of(run, policy)
    revision = revision or (None if _is_local(stored.name) else stored.revision)
    base = other_model(model, _name_of_base(stored.name, fingerprint, model), revision)
    overrides = config["policies"].get(policy, {}).get("sampling", {})
    sampling = config["sampling"] | overrides | config["evaluation"]["sampling"]
    return Measured(_with_keys(base, stored, (*PRECISION_KEYS, *TEMPLATE_KEYS)), sampling, fingerprint)


def bases_in_run(run: RunFolder, model: ModelConfig) -> dict[str, ModelConfig]:
    """Return the base of each policy of a run that names its own. The command's `model` says how to run them."""
    bases = {}
    for policy in run.own_bases():
        with_its_dtype = model.model_copy(update={"dtype": base_of(run, policy).model.dtype})
        bases[policy] = measured_in_run(run, policy, with_its_dtype).model
    return bases


def own_bases(config: CommandConfig) -> dict[str, ModelConfig]:
    """Return the policies' own base models: those of a training config, or else those of the run in `from_run`."""
    if isinstance(config, TrainConfig):
        return config.own_bases
    return bases_in_run(RunFolder(run_and_snapshot(config.from_run)[0]), config.model) if config.from_run else {}


def measured_in_folder(adapter: Path, model: ModelConfig) -> Measured:
    """Read the settings of an adapter outside a run: an export, or another trainer's."""
    peft = read_json(adapter / "adapter_config.json")
    saved = saved_settings(adapter)
    name = str(peft.get("base_model_name_or_path") or model.name)
    if name not in (model.name, TINY):
        # A relative name was seen from the trainer's working folder, which likely lies above.
        nearby = (parent / name for parent in adapter.resolve().parents)
        name = next((str(folder) for folder in nearby if exists(folder / "config.json")), name)
    base = other_model(model, _name_of_base(name, saved.base_fingerprint, model), peft.get("revision"))
    known = ModelConfig.read({**saved.model, "name": name}, f"{MEASURED_FILE}: model")
    base = _with_keys(base, known, tuple(key for key in (*PRECISION_KEYS, *TEMPLATE_KEYS) if key in saved.model))
    SamplingConfig.read(saved.sampling, f"{MEASURED_FILE}: sampling")
    measured = Measured(base, saved.sampling, saved.base_fingerprint)
    if not any((adapter / file).is_file() for file in _TEMPLATE_FILES):
        return measured
    from selfplay.lm.saved_template import under_saved_template

    measured.check(adapter)
    return measured._replace(model=under_saved_template(base, adapter))


def measured_with(spec: str, policy: str, model: ModelConfig) -> ModelConfig | None:
    """Return the base model of the run or adapter that `spec` names, if it names one.

    Without a `policy`, a run of several bases gives the one that has `model`'s name.
    """
    path = run_and_snapshot(spec)[0]
    if (path / "run.json").is_file():
        policies = [policy] if policy else ["", *RunFolder(path).own_bases()]
        bases = [measured_in_run(RunFolder(path), name, model).model for name in policies]
        return next((base for base in bases if base.name == model.name), bases[0])
    if run := run_holding(path):
        return measured_in_run(run, path.resolve().name, model).model
    return measured_in_folder(path, model).model if (path / "adapter_config.json").is_file() else None


def other_model(model: ModelConfig, name: str, revision: str | None = None) -> ModelConfig:
    """Return the config of the model `name`, run as `model` is."""
    if _is_local(name) and _is_local(model.name) and absolute(name) == absolute(model.name):
        name = model.name
    if name == model.name and revision is None:
        return model
    other = model.model_copy(update={"name": name, "revision": revision})
    if name == model.name:
        return other
    return _with_keys(other, ModelConfig.model_construct(name=name), (*TEMPLATE_KEYS, "lora_targets"))


def _is_local(name: str) -> bool:
    return name != TINY and exists(Path(name), as_folder=True)


def _name_of_base(name: str, fingerprint: str | None, model: ModelConfig) -> str:
    same_weights = fingerprint and _is_local(model.name) and fingerprint_of(Path(model.name)) == fingerprint
    return model.name if same_weights and fingerprint_of(Path(name)) != fingerprint else name


def _with_keys(model: ModelConfig, source: ModelConfig, keys: tuple[str, ...]) -> ModelConfig:
    values = {key: getattr(source, key) for key in keys}
    if values.get("dtype") == "auto":  # which was the machine's choice, as it is now
        del values["dtype"]
    return model.model_copy(update=values)


def read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()).items())
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        raise SelfplayError(f"cannot read {file}: {error}") from None
