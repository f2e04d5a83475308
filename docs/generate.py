"""Writes the parts of the manual that come from the code: two reference pages, and a match on each game's page."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import yaml

import selfplay
from selfplay.arena.arena import play
from selfplay.arena.seating import deal_matches
from selfplay.commands.compose.composition import CONFIG_DIR, compose_config
from selfplay.commands.load_policy import LoadedPolicy
from selfplay.players.bot import BotPlayer
from selfplay.results.story import story
from selfplay.runs.folder import RunFolder, flat

DOCS = Path(__file__).parent
NOTICE = "<!-- `make docs` writes this page. -->"
FILES = {
    "Every command": {"": "common"},
    "Training": {"": "config"},
    "Model": {"model.": "model/_defaults"},
    "Algorithm": {"algorithm.": "algorithm/_defaults"},
    "Schedule": {"schedule.": "schedule/_defaults"},
    "Logger, ranks and vLLM": {
        "logger.": "logger/wandb",
        "distributed.": "distributed/ddp",
        "sampler.": "sampler/vllm",
    },
    **{f"`selfplay {name}`": {"": name} for name in ("evaluate", "play", "crossplay", "check", "serve")},
}
_MATCH = re.compile(r"(<!-- match: (.+?) -->\n```text\n).*?(```)", re.DOTALL)


def keys_in(name: str, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield each key of a preset with its default and the comment on its line."""
    text = (CONFIG_DIR / f"{name}.yaml").read_text(encoding="utf-8")
    lines = text.splitlines()

    def walk(node: yaml.MappingNode, prefix: str) -> Iterator[tuple[str, str, str]]:
        for key, value in node.value:
            if key.value in ("defaults", "hydra", "players") and not prefix:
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
                    "see the preset" if is_block else text[value.start_mark.index : value.end_mark.index],
                    comment,
                )

    return walk(yaml.compose(text), prefix)


def table(title: str, rows: list[tuple[str, str, str]]) -> list[str]:
    cells = (f"| `{key}` | {f'`{default}`' * bool(default)} | {meaning} |" for key, default, meaning in rows)
    return [f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *cells, ""] * bool(rows)


def config_page() -> str:
    lines = ["# Config keys", "", NOTICE, ""]
    lines += [
        "A game's tuning changes some of these defaults: `selfplay train env=NAME --cfg job` shows the result.",
        "",
    ]
    for title, files in FILES.items():
        lines += table(title, [row for prefix, name in files.items() for row in keys_in(name, prefix)])
    common = {row[0]: row[1] for row in keys_in("algorithm/_defaults", "algorithm.")}
    own = [
        (key, f"{default}", f"`algo={file.stem}`" + f": {meaning}" * bool(meaning))
        for file in sorted(CONFIG_DIR.glob("algorithm/[!_]*.yaml"))
        for key, default, meaning in keys_in(f"algorithm/{file.stem}", "algorithm.")
        if key != "algorithm.name" and common.get(key) != default
    ]
    lines += table("Each algorithm's own", own)
    shared = {row[:2] for row in keys_in("env/conversation")}
    for file in sorted(CONFIG_DIR.glob("env/*.yaml")):
        rows = [row for row in keys_in(f"env/{file.stem}") if row[0] != "env.name" and row[0].startswith("env.")]
        if ("env.reward_seconds", "60.0") in (row[:2] for row in rows) and file.stem != "conversation":
            rows = [row for row in rows if row[2] and (row[:2] not in shared or row[0] in ("env.data", "env.repeats"))]
        if any("${" in default for _, default, _ in rows):
            resolved = dict(flat(compose_config("train", [f"env={file.stem}"])))
            rows = [(key, str(resolved[key]).lower() if "${" in own else own, text) for key, own, text in rows]
        lines += table(f"`env={file.stem}`", rows)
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
