"""Finds models in the Hugging Face cache, downloads them and explains failures. Imports no torch."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import is_offline_mode, snapshot_download, try_to_load_from_cache

from selfplay.config.sections import TINY, ModelConfig
from selfplay.support.errors import SelfplayError

_CONFIG_PATTERNS = ["*.json", "*.txt", "*.model", "*.model.v*", "*.jinja", "*.tiktoken"]


def on_hub(model: ModelConfig) -> bool:
    return model.name != TINY and not Path(model.name).is_dir()


def name_or_path(model: ModelConfig) -> str:
    """Return the hub id, or the absolute path of a local model."""
    return model.name if model.name == TINY or on_hub(model) else str(Path(model.name).resolve())


def cached_revision(model: ModelConfig) -> str | None:
    """Return the commit hash of the cached model."""
    with loading_errors(model.name):
        file = try_to_load_from_cache(model.name, "config.json", revision=model.revision) if on_hub(model) else None
    return Path(file).parent.name if isinstance(file, str) else None


def cached_weights(model: ModelConfig) -> Path | None:
    """Return the model's folder in the cache, if that holds weights and lacks none of their shards."""
    file = try_to_load_from_cache(model.name, "config.json", revision=model.revision)
    if not isinstance(file, str):
        return None
    folder = Path(file).parent
    index = next(folder.glob("*.index.json"), None)
    shards = json.loads(index.read_bytes())["weight_map"].values() if index else ()
    has_weights = any(folder.glob("*.safetensors")) or any(folder.glob("pytorch_model*.bin"))
    return folder if has_weights and all((folder / shard).exists() for shard in shards) else None


def check_available(model: ModelConfig) -> None:
    if on_hub(model) and is_offline_mode() and cached_revision(model) is None:
        raise SelfplayError(
            f"cannot load the model '{model.name}': it is no local folder, it is not in the cache, and the hub is "
            "offline. Run `selfplay prepare` with the same overrides on a machine that reaches the hub."
        )


def fetch(model: ModelConfig) -> Path:
    """Download the model without loading it, since a login node has little memory."""
    with loading_errors(model.name):
        for weights in ("*.safetensors", "pytorch_model*.bin"):
            patterns = {"allow_patterns": [*_CONFIG_PATTERNS, weights], "ignore_patterns": "*/*"}
            folder = Path(snapshot_download(model.name, revision=model.revision, **patterns))  # type: ignore[call-overload]
            if any(folder.glob(weights)):
                return folder
    raise SelfplayError(f"the model '{model.name}' has no weights that transformers can load")


@contextmanager
def loading_errors(name: str) -> Iterator[None]:
    retries = logging.getLogger("huggingface_hub.utils._http")  # it would bury the cause under a dozen lines
    level = retries.level
    retries.setLevel(logging.ERROR)
    try:
        yield
    except SelfplayError:
        raise
    except Exception as error:  # the hub, its HTTP client and each file format raise their own kinds
        advice = "" if Path(name).is_dir() else " It is no local folder; check the hub id, your connection and access."
        cause = str(error).strip().partition("\n")[0][:300]
        raise SelfplayError(f"cannot load the model '{name}'.{advice}\n{cause}") from None
    finally:
        retries.setLevel(level)
