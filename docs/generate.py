"""Writes the parts of the manual that come from the code: two reference pages, and the matches on games' pages."""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import yaml
from omegaconf import OmegaConf

import selfplay
from selfplay.arena.arena import play
from selfplay.arena.seating import deal_matches
from selfplay.commands.compose.composition import CONFIG_DIR, compose_config
from selfplay.commands.load_policy import LoadedPolicy
from selfplay.config.nested import defaults_of
from selfplay.config.sections import AlgorithmConfig, OptimizerConfig
from selfplay.learn.algorithms import BUILT_IN
from selfplay.players.bot import BotPlayer
from selfplay.results.story import story
from selfplay.runs.folder import RunFolder, flat

DOCS = Path(__file__).parent
NOTICE = "<!-- `make docs` writes this page. -->"
FILES = {
    "Every command": {"": "common"},
    "Training": {"": "config"},
    "Model": {"model.": "model/_defaults"},
    "Schedule": {"schedule.": "schedule/_defaults"},
    "Logger, ranks and vLLM": {
        "logger.": "logger/wandb",
        "distributed.": "distributed/ddp",
        "sampler.": "sampler/vllm",
    },
    **{f"`selfplay {name}`": {"": name} for name in ("evaluate", "play", "crossplay", "check", "serve")},
}
OTHERWISE = {
    "env.view=brief": "env.view=transcript",
    "env.data=null": "env.data=FILE",
    "env.tasks=null": "env.tasks=FILE",
    "env.talk=false": "env.talk=true",
    "env.mode=menu": "env.mode=typed",
    "env.answers=auto": "env.answers=written",
}
_TUNED = re.compile(r"\$\{tuned:(.*)\}")
_MATCH = re.compile(r"(<!-- match: (.+?) -->\n```text\n).*?(```)", re.DOTALL)


def keys_in(name: str, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield each key of a preset with its default and the comment on its line."""
    text = (CONFIG_DIR / f"{name}.yaml").read_text(encoding="utf-8")
    lines = text.splitlines()

    def walk(node: yaml.MappingNode, prefix: str) -> Iterator[tuple[str, str, str]]:
        for key, value in node.value:
            if key.value in ("defaults", "hydra", "players", "tuning") and not prefix:
                continue
            path, line = prefix + key.value, key.start_mark.line
            comment = lines[line].partition("  # ")[2]
            comment = comment or (lines[line - 1].strip()[2:] if lines[line - 1].startswith("  # ") else "")
            is_block = not isinstance(value, yaml.ScalarNode) and not value.flow_style
            if is_block and isinstance(value, yaml.MappingNode) and path not in ("env.roles", "env.suites"):
                yield from [(f"{path}.*", "", comment)] * bool(comment)
                yield from walk(value, f"{path}.")
            else:
                yield (
                    path,
                    "see the preset"
                    if is_block
                    else _TUNED.sub(r"\1", text[value.start_mark.index : value.end_mark.index]),
                    comment,
                )

    return walk(yaml.compose(text), prefix)


def table(title: str, rows: list[tuple[str, str, str]]) -> list[str]:
    if not rows:
        return []
    cells = (f"| `{key}` | {f'`{default}`' if default else ''} | {meaning} |" for key, default, meaning in rows)
    return [f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *cells, ""]


def written(value: object) -> str:
    return json.dumps(value).replace('"', "")


def fields_of(kind: type) -> Iterator[tuple[str, str, str]]:
    """Yield each key that this class itself declares, with its default and the docstring below it."""
    body, defaults = ast.parse(inspect.getsource(kind)).body[0].body, defaults_of(kind)
    for node, after in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign) and node.target.id != "name":
            meaning = " ".join(after.value.value.split()) if isinstance(after, ast.Expr) else ""
            for key, default in flat({node.target.id: defaults.get(node.target.id, "required")}):
                yield f"algorithm.{key}", written(default), meaning
                meaning = ""


def tuned_defaults(game: str) -> list[str]:
    """Say where a game's preset and tuning depart from the general defaults, always or under a condition."""
    general = dict(flat(compose_config("train", ["env=custom", "env.name=any"])))
    plain = {key: value for key, value in flat(compose_config("train", [f"env={game}"])) if general.get(key) != value}
    blocks = {"By default": {key: value for key, value in plain.items() if not key.startswith(("env.", "players."))}}
    for condition in conditions_of(game):
        overrides = [word.partition(",")[0] for word in condition.split()]
        for words in (overrides, *other_cases(overrides)):
            values = dict(flat(compose_config("train", [f"env={game}", *words])))
            base = general | plain
            named = {word.partition("=")[0] for word in words} | {"algorithm.name"}
            changed = {key: value for key, value in values.items() if key not in named and base.get(key) != value}
            changed |= {key: "unset" for key in sorted(plain.keys() - values.keys()) if key.startswith("policies.")}
            if changed not in blocks.values():
                title = f"With `{' '.join(words)}`".replace("algorithm=", "algo=")
                blocks[title + (" or `compact`" if game == "avalon" and title.endswith("transcript`") else "")] = (
                    changed
                )
    lines = [
        f"- {title}: " + ", ".join(f"`{key}={written(value)}`" for key, value in values.items())
        for title, values in blocks.items()
        if values
    ]
    return [*lines, ""] if lines else []


def conditions_of(game: str) -> list[str]:
    preset, file = OmegaConf.load(CONFIG_DIR / f"env/{game}.yaml"), CONFIG_DIR / f"tuning/{game}.yaml"
    tunings = [preset.get("tuning", {}), OmegaConf.load(file) if file.exists() else {}]
    return [condition for tuning in tunings for condition in tuning.get("when", {})]


def other_cases(overrides: list[str]) -> Iterator[list[str]]:
    """A condition that holds by default is best shown by what happens without it."""
    for word in overrides:
        if word in OTHERWISE:
            yield [*(other for other in overrides if other.startswith("algorithm=")), OTHERWISE[word]]


def config_page() -> str:
    lines = ["# Config keys", "", NOTICE, ""]
    lines += ["Each game's section says which of these defaults its [tuning](configuration.md#defaults) changes."]
    lines += ["There, `FILE` is any data of yours, and `unset` means that a policy follows the run's own key.", ""]
    for title, files in FILES.items():
        lines += table(
            title, [row for prefix, name in files.items() for row in keys_in(name, prefix) if row[0] != "sampler.name"]
        )
        if title == "Model":
            lines += table("Algorithm", [*fields_of(OptimizerConfig), *fields_of(AlgorithmConfig)])
            specific = [
                (key, default, f"`algo={name}`. {meaning}".rstrip(". "))
                for name, kind in BUILT_IN.items()
                for key, default, meaning in fields_of(kind)
            ]
            lines += table("Each algorithm's own", specific)
    for file in sorted(CONFIG_DIR.glob("env/*.yaml")):
        if file.stem == "custom":
            continue
        rows = [row for row in keys_in(f"env/{file.stem}") if row[0] != "env.name" and row[0].startswith("env.")]
        if "conversation" in OmegaConf.load(file).get("defaults", ()):  # whose section has the other keys
            rows = [row for row in rows if row[2]]
        resolved = dict(flat(compose_config("train", [f"env={file.stem}"])))
        rows = [(key, written(resolved[key]) if key == "env.backers" else text, note) for key, text, note in rows]
        lines += table(f"`env={file.stem}`", rows) or [f"## `env={file.stem}`", ""]
        lines += tuned_defaults(file.stem)
    return "\n".join(lines)


def _signature(function: object) -> str:
    parameters = (own for own in inspect.signature(function).parameters.values() if own.name not in ("self", "cls"))
    return str(inspect.Signature([own.replace(annotation=own.empty) for own in parameters]))


def _summary(item: object) -> str:
    text = vars(item).get("__doc__") if inspect.isclass(item) else item.__doc__
    text = "" if not text or text.startswith(f"{getattr(item, '__name__', '')}(") else inspect.cleandoc(text)
    return " ".join(text.split())


def api_page() -> str:
    items = {name: getattr(selfplay, name) for name in selfplay.__all__}
    lines = ["# Python API", "", NOTICE, "", "All of this is imported from `selfplay`.", "", "## Functions", ""]
    lines += [
        f"- `{name}{_signature(item)}` {_summary(item)}".rstrip()
        for name, item in items.items()
        if inspect.isfunction(item)
    ]
    classes = {name: item for name, item in items.items() if inspect.isclass(item)}
    returned = {"RunFolder": RunFolder, "LoadedPolicy": LoadedPolicy}
    for title, group in (("Classes", classes), ("What functions return", returned)):
        lines += ["", f"## {title}"]
        for name, item in group.items():
            lines += ["", f"### `{name}`", "", *[_summary(item), ""] * bool(_summary(item))]
            if fields := [f"`{field}`" for field in inspect.get_annotations(item) if not field.startswith("_")]:
                lines += [f"Fields: {', '.join(fields)}.", ""]
            lines += [
                f"- `{method}{_signature(own)}` {_summary(own)}".rstrip()
                for method, own in vars(item).items()
                if inspect.isfunction(own)
                and (method[0] != "_" or method == "__call__")
                and own.__module__.startswith("selfplay")
            ]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).rstrip() + "\n"


def match_of(overrides: str) -> str:
    """Tell a match of middling length between the game's reference bots."""
    game = selfplay.make_game(**compose_config("check", overrides.split())["env"])
    lineup = dict.fromkeys(game.policy_names, BotPlayer(game, game.reference_bot))
    stories = (list(story(episode.to_json()))[1:] for episode in play(deal_matches(game, lineup, "test", 0, 8)))
    lines = (own for line in sorted(stories, key=len)[3] for own in line.splitlines())
    return "".join(textwrap.fill(line, 120, subsequent_indent="  ") + "\n" for line in lines)


def pages() -> dict[Path, str]:
    made = {DOCS / "reference/config-keys.md": config_page(), DOCS / "reference/api.md": api_page()}
    for page in DOCS.glob("games/*.md"):
        made[page] = _MATCH.sub(
            lambda found: found[1] + match_of(found[2]) + found[3], page.read_text(encoding="utf-8")
        )
    return made


if __name__ == "__main__":
    for path, contents in pages().items():
        path.write_text(contents, encoding="utf-8")
