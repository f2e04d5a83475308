"""Reads an exported policy: an adapter or a merged model, with whatever the release that wrote it has recorded."""

from pathlib import Path

from selfplay.config.sections import ModelConfig
from selfplay.players.measured import measured_in_folder, other_model, read_json, saved_settings
from selfplay.players.sources import SMALL_FILES, ModelSource, SmallSource
from selfplay.runs.files import exists

UNRECORDED_MAX_TOKENS = 256


def is_export(folder: Path) -> bool:
    return any(exists(folder / name) for name in ("adapter_config.json", "config.json", *SMALL_FILES))


def export_source(folder: Path, policy: str, model: ModelConfig) -> ModelSource | SmallSource:
    """The command's `model` says how to run it, and where an adapter's base is now."""
    if (folder / "adapter_config.json").is_file():
        base, _, fingerprint = measured_in_folder(folder, model)
        source = ModelSource(base, {policy: folder}, fingerprint=fingerprint)
    elif (folder / "config.json").is_file():  # in bfloat16, most of the update would be rounded away
        source = ModelSource(other_model(model, str(folder.resolve())).model_copy(update={"dtype": "float32"}), {})
    else:
        return SmallSource({policy: folder})
    if sampling := saved_settings(folder).sampling:
        return source._replace(sampling=sampling)
    generation = read_json(file) if (file := folder / "generation_config.json").is_file() else {}
    sampling = {key: generation[key] for key in ("temperature", "top_k", "top_p") if generation.get(key)}
    return source._replace(sampling=sampling | {"max_tokens": UNRECORDED_MAX_TOKENS})
