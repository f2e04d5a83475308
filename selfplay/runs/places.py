"""Records where the files that a config names were, and finds them again from any working folder."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from selfplay.config.commands import CommandConfig
from selfplay.config.operational import as_model_key
from selfplay.config.sections import SMALL_MODELS, TINY
from selfplay.core.plugins import is_code
from selfplay.runs import migrations
from selfplay.runs.files import absolute, exists
from selfplay.runs.fingerprints import check_base, fingerprint_of
from selfplay.runs.folder import RunFolder
from selfplay.support.errors import SelfplayError
from selfplay.support.secrets import map_keyed_strings

_SECTIONS = ("env", "model", "players", "bots", "warm_start", "policies", "algorithm", "schedule", "evaluation")
_FILE_KEYS = ("data", "tasks", "start_from", "include_path", "from_run")
_PLAYER_KEYS = ("player", "teacher", "playout_player")

Config = Mapping[str, Any]


class _Mention(NamedTuple):
    """A setting that may name a path, as in `hf:PATH`, `PATH:function` or `PATH@round`."""

    before: str
    path: str
    after: str

    def at(self, place: Path) -> str:
        return f"{self.before}{place}{self.after}"


def located_config(run: RunFolder) -> dict[str, Any]:
    """Return the run's config, with each path written so that this process finds what the run meant by it."""
    stored, info = run.config(), run.info()
    from_hub = {f"{section}.name" for section in run.revisions()}

    def locate(key: str, text: str) -> str:
        mention = _mention(key, text)
        if mention is None or key in from_hub:
            return text
        if "places" not in info:
            place = migrations.guess_place(run.path, stored["run_dir"], mention.path, may_be_a_bot=_seats_a_player(key))
        else:
            record = info["places"].get(key)
            place = _found(run, record, mention) if record and record["given"] == text else None
        return text if place is None or place == absolute(mention.path) else mention.at(place)

    located = _mapped(stored, locate)
    migrations.fill_players_follow(located, names_a_folder)
    return located


def spelt_like(other: Config, run: RunFolder, config: Config) -> dict[str, Any]:
    """Return `config` with the words of `other`, a config of the run, wherever both name the same file or folder."""
    wanted, located = _texts(other), _texts(located_config(run))
    records = run.info().get("places", {})

    def respell(key: str, text: str) -> str:
        if wanted.get(key) == text:  # which may know that it came from the environment
            return text
        return wanted[key] if key in wanted and _is_same(run, key, text, located.get(key), records.get(key)) else text

    return _mapped(config, respell)


def places_of(run: RunFolder, config: Config, written: Config, bots: Collection[str]) -> dict[str, Any]:
    """Make the record of each path in `config`. `written` is that config as it goes into the folder."""
    given, earlier = _texts(written), run.info().get("places", {}) if run.has_begun else {}
    places = {key: record for key, record in earlier.items() if record["given"] == given.get(key)}
    for key, text in _texts(config).items():
        mention = _mention(key, text)
        if mention and not (_seats_a_player(key) and text in bots) and exists(place := absolute(mention.path)):
            places[key] = {
                "given": given[key],
                "path": str(place),
                "from_run_folder": os.path.relpath(place, run.path.resolve()),
                "fingerprint": fingerprint_of(place),
            }
    return places


def player_names(config: CommandConfig) -> dict[str, str]:
    """Name each assigned player as the run first did, so that its figures keep one opponent from any folder."""
    run = RunFolder(config.run_dir.expanduser()) if config.run_dir else None
    stored = run.config()["players"] if run and run.has_begun else {}
    return {key: stored.get(key) or spec for key, spec in config.assigned_players.items()}


def as_first_meant(run_dir: Path | None, players: Mapping[str, Any]) -> dict[str, Any]:
    """Make each player that is a run without `@` name the snapshot that it stood for when `run_dir` began."""
    run = RunFolder(run_dir.expanduser()) if run_dir else None
    if not (run and run.has_begun and migrations.bare_run(run.info()) == "last"):
        return dict(players)
    bare = {key for key, spec in players.items() if isinstance(spec, str) and exists(absolute(spec) / "run.json")}
    return {key: f"{spec}@last" if key in bare else spec for key, spec in players.items()}


def data_places(run: RunFolder) -> set[Path]:
    """Return where the run's data file was, and where it may be now."""
    places, records = set(), run.info().get("places", {})
    for key, text in _texts(located_config(run)).items():
        if key in ("env.data", "env.tasks"):
            places.add(absolute(text.removeprefix("hf:")))
            places.update(_recorded_places(run, records[key]) if key in records else ())
    return places


def check_models(run: RunFolder, config: Config) -> None:
    """Refuse a `config` of the run in which a local model has other weights than the run recorded."""
    records = run.info().get("places", {})
    for key, text in _texts(config).items():
        if key in records and as_model_key(key) == "model.name":
            check_base(text, records[key]["fingerprint"], run.path, key)
        elif key in records and _seats_a_player(key) and text.startswith("hf:"):
            check_base(text.removeprefix("hf:"), records[key]["fingerprint"], f"{key} in {run.path}")


def check_not_shadowed(name: str, revision: str | None) -> None:
    """transformers takes a local folder before the hub's model of that name, and then ignores the revision."""
    if revision and not Path(name).is_absolute() and exists(Path(name), as_folder=True):
        raise SelfplayError(f"the base model is {name} on the hub, but a folder here has that name; work elsewhere")


def _mention(key: str, text: str) -> _Mention | None:
    if is_code(text):
        path, found, name = text.rpartition(".py")
        return _Mention("", path + found, name) if found and name[:1] in ("", ":") else None
    if (key := as_model_key(key)).startswith("model."):
        return _Mention("", text, "") if key == "model.name" and text not in (TINY, *SMALL_MODELS) else None
    before = "hf:" if text.startswith("hf:") else ""
    path = text.removeprefix(before)
    if _seats_a_player(key) or key.endswith(("start_from", "from_run")):
        folder, at, snapshot = path.rpartition("@")
        if text == "base" or text.startswith("openai:"):
            return None
        is_round = at and folder and "/" not in snapshot and "." not in snapshot
        return _Mention(before, folder, at + snapshot) if is_round else _Mention(before, path, "")
    # Any option of a plug-in may be a file, but a bare word is never taken for one.
    is_pathlike = Path(path).name not in ("", "..") and ("/" in path or bool(Path(path).suffix))
    return _Mention(before, path, "") if path and (is_pathlike or key.rpartition(".")[2] in _FILE_KEYS) else None


def _seats_a_player(key: str) -> bool:
    return key.startswith("players.") or key.rpartition(".")[2] in _PLAYER_KEYS


def _recorded_places(run: RunFolder, record: Config) -> list[Path]:
    """Return the file's recorded path, and its path if it has moved together with the run."""
    return [absolute(record["path"]), absolute(run.path.resolve() / record["from_run_folder"])]


def _found(run: RunFolder, record: Config, mention: _Mention) -> Path:
    """Choose among the likely places by content. An edited file is known by its place alone."""
    recorded = _recorded_places(run, record)
    if not mention.path.startswith(("/", "~")):
        recorded.reverse()
    there = [place for place in dict.fromkeys([*recorded, absolute(mention.path)]) if exists(place)]
    if len(there) != 1 or there[0] not in recorded:
        for place in there:
            if fingerprint_of(place) == record["fingerprint"]:
                return place
    return next((place for place in recorded if place in there), absolute(record["path"]))


def _is_same(run: RunFolder, key: str, text: str, located: str | None, record: Config | None) -> bool:
    if text == located:
        return True
    new, old = _mention(key, text), _mention(key, located or "")
    if new is None or old is None or (new.before, new.after) != (old.before, old.after):
        return False
    place, was = absolute(new.path), absolute(old.path)
    if place == was or (record and not exists(was) and text == record["given"]):
        return True
    if record and place in _recorded_places(run, record):
        return True
    known = record["fingerprint"] if record else fingerprint_of(was)
    return known is not None and fingerprint_of(place) == known


def names_a_folder(spec: object) -> bool:
    """Say whether a player may be a run or an adapter."""
    if not isinstance(spec, str) or spec == "base":
        return False
    return any(path and exists(absolute(path), as_folder=True) for path in (spec, spec.rpartition("@")[0]))


def _texts(config: Config) -> dict[str, str]:
    found: dict[str, str] = {}
    _mapped(config, found.setdefault)
    return found


def _mapped(config: Config, change: Callable[[str, str], str]) -> dict[str, Any]:
    """Apply `change` to each string in the sections that can name files."""
    sections = {key: config[key] for key in config if key in (*_SECTIONS, "from_run")}
    return {**config, **map_keyed_strings(sections, change)}
