"""Checks that a stored run is the experiment that a command asks for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from selfplay.config.nested import merged
from selfplay.config.operational import is_operational
from selfplay.core.game import Game
from selfplay.runs.fingerprints import environment_digests
from selfplay.runs.folder import RunFolder, flat
from selfplay.runs.places import check_models, located_config, spelt_like
from selfplay.support.errors import SelfplayError
from selfplay.support.secrets import as_written, hidden, map_strings

_MAX_SHOWN = 12
_ENDPOINTS_KEY = re.compile(r"^(openai:.*)\+[A-Z][A-Z0-9_]*$")


def check_same_experiment(
    run: RunFolder, command: str, config: Mapping[str, Any], game: Game, defaults: Mapping[str, Any]
) -> None:
    """`defaults` are those of the game, algorithm and schedule, which stand for keys that the run lacks."""
    info = run.info()
    if info["command"] != command:
        raise SelfplayError(f"run_dir={run.path} holds the results of `{info['command']}`; choose another folder")
    located = located_config(run)
    stored, assumed = dict(flat(located)), dict(flat(merged(defaults, located)))
    new = dict(flat(spelt_like(located, run, config)))
    revisions = run.revisions()
    for section in ("model", *(f"policies.{name}.model" for name in run.own_bases())):
        if new.get(key := f"{section}.revision") in (None, revisions.get(section)):
            new[key] = stored.get(key)  # `hold_to_revision` checks what it stands for
    changed = [
        f"  {key}: was {assumed.get(key)}, now {as_written(new.get(key))}"
        for key in sorted(stored.keys() | new.keys())
        if not _is_same(assumed.get(key), new.get(key)) and not is_operational(key)
    ]
    if not changed and info["game_version"] > game.version:
        changed = [f"  the game's version: was {info['game_version']}, now {game.version}"]
    if not changed and _is_another_setting(info, game):
        changed = [f"  the game: was '{info['setting']}', now '{game.setting}'"]  # as when its data has been edited
    if changed:
        raise different_experiment(run, changed)
    check_models(run, config)
    if config.get("rounds", 0) < info.get("rounds_done", 0):
        raise SelfplayError(f"rounds={config['rounds']}, but {run.path} has already finished {info['rounds_done']}")


def _is_same(stored: Any, new: Any) -> bool:
    """A secret may be stored as its value or as its reference, and an endpoint is the same whichever key it gets."""
    old, *spellings = map_strings([stored, new, as_written(new)], lambda text: _ENDPOINTS_KEY.sub(r"\1", text))
    return old in spellings


def _is_another_setting(info: Mapping[str, Any], game: Game) -> bool:
    """Another version may word its setting otherwise, but gives the same data the same fingerprint."""
    if info["game_version"] == game.version:
        return info["setting"] not in (game.setting, hidden(game.setting))
    before, now = (re.findall(r"\([0-9a-f]{6}\)", setting) for setting in (info["setting"], game.setting))
    return bool(before and now) and before != now


def different_experiment(run: RunFolder, changed: Sequence[str]) -> SelfplayError:
    more = [f"  and {len(changed) - _MAX_SHOWN} more"] if len(changed) > _MAX_SHOWN else []
    return SelfplayError("\n".join([f"run_dir={run.path} holds a different experiment:", *changed[:_MAX_SHOWN], *more]))


def corrections(
    info: Mapping[str, Any], config: Mapping[str, Any], code: Mapping[str, str], game: Game
) -> Iterator[str]:
    """Yield a warning for each change of code under which the run goes on."""
    since = f"after round {info.get('rounds_done', 0)}, so its training before and after may not be comparable"
    if info["game_version"] != game.version:
        setting = f" (its setting was '{info['setting']}')" if info["setting"] != game.setting else ""
        yield f"{game.name} went from version {info['game_version']} to {game.version}{setting} {since}"
    for name, digest in code.items():
        if info.get("code", {}).get(name, digest) != digest:
            yield f"{name} was changed {since}"
    for key, digest in environment_digests(config).items():
        if info.get("environment", {}).get(key, digest) != digest:
            yield f"the environment gives {key} another value {since}"
