"""A program written against a release keeps working. `released/record.py` lists what each release had."""

import inspect
import json
from importlib import import_module

import pytest
from helpers import ROOT

from selfplay.commands.composition import CONFIG_DIR, compose_config
from selfplay.runs.folder import flat

SURFACES = [json.loads(file.read_text()) for file in sorted(ROOT.glob("tests/released/*/surface.json"))]


def find(owner, name):
    """A field that only instances have is found among the annotations."""
    if hasattr(owner, name):
        return getattr(owner, name)
    assert any(name in vars(base).get("__annotations__", ()) for base in getattr(owner, "__mro__", ())), name
    return None


@pytest.mark.parametrize(("path", "names"), [item for surface in SURFACES for item in surface["modules"].items()])
def test_released_names_resolve_and_take_their_arguments(path, names):
    if path == "selfplay.learn.zero":
        pytest.importorskip("deepspeed")
    module = import_module(path)
    for dotted, released in names.items():
        found = module
        for name in dotted.split("."):
            found = find(found, name)
        if released is not None:
            parameters = [
                parameter
                for name, parameter in inspect.signature(found).parameters.items()
                if name not in ("self", "cls")
                and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            ]
            assert [parameter.name for parameter in parameters[: len(released)]] == released, dotted
            assert all(added.default is not added.empty for added in parameters[len(released) :]), dotted


@pytest.mark.parametrize(("line", "keys"), [item for surface in SURFACES for item in surface["keys"].items()])
def test_released_config_keys_can_still_be_set(line, keys):
    command, *overrides = line.split()
    assert set(keys) <= dict(flat(compose_config(command, overrides))).keys()


def test_released_presets_are_still_there():
    presets = {preset for surface in SURFACES for preset in surface["presets"]}
    assert "experiment/smoke" in presets
    assert [preset for preset in presets if not (CONFIG_DIR / f"{preset}.yaml").is_file()] == []


def test_an_old_path_is_the_same_module_and_an_old_method_follows_overrides():
    from selfplay.core.ranks import Ranks

    class Doubling(Ranks):
        def all_reduce(self, tally):
            return {key: 2 * value for key, value in tally.items()}

    assert import_module("selfplay.trainer") is import_module("selfplay.training.trainer")
    assert Doubling().total({"a": 1}) == {"a": 2}
    with pytest.raises(ImportError):
        from selfplay.commands import never_released  # noqa: F401
