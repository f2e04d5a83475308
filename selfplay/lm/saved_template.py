"""Reads the chat template that another trainer saved beside its adapter."""

import json
from pathlib import Path

from transformers import AutoTokenizer

from selfplay.config.sections import ModelConfig
from selfplay.lm.hub import loading_errors
from selfplay.lm.loading import pretrained_tokenizer
from selfplay.support.errors import SelfplayError


def under_saved_template(config: ModelConfig, folder: Path) -> ModelConfig:
    """Return `config` such that it renders a chat as the tokenizer in `folder` does, if that has a template."""
    with loading_errors(str(folder)):
        file = folder / "tokenizer_config.json"
        saved = json.loads(file.read_bytes()) if file.is_file() else {}
        template = _template_in(folder) or _default(saved.get("chat_template"))
        if not template:
            return config
        base = pretrained_tokenizer(config)
        if (folder / "tokenizer.json").is_file():
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            saved, added = saved | tokenizer.special_tokens_map, tokenizer.get_added_vocab()
        else:
            added = {token["content"]: int(index) for index, token in saved.get("added_tokens_decoder", {}).items()}
    # A template may write `eos_token`, which trainers often change to the end of a turn.
    tokens = {
        name: text
        for name, text in saved.items()
        if name.endswith("_token") and name in template and isinstance(text, str) and text != getattr(base, name, None)
    }
    for text, index in added.items():
        if (text in template or text in tokens.values()) and base.convert_tokens_to_ids(text) != index:
            raise SelfplayError(
                f"the template in {folder} writes {text}, a token that {config.name} does not have. "
                "Merge the adapter with PEFT, and save its tokenizer with the result"
            )
    same = template == base.chat_template  # then one loaded model can serve the adapter and the base
    kwargs = {**config.chat_template_kwargs, **tokens}
    return config.model_copy(update={"chat_template": None if same else template, "chat_template_kwargs": kwargs})


def _template_in(folder: Path) -> str | None:
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text(encoding="utf-8")
    if (file := folder / "chat_template.json").is_file():
        return json.loads(file.read_bytes())["chat_template"]
    return None


def _default(templates: str | list[dict[str, str]] | None) -> str | None:
    if isinstance(templates, list):
        return next((entry["template"] for entry in templates if entry["name"] == "default"), None)
    return templates
