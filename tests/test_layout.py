import ast
import re

import pytest
from helpers import ROOT

PACKAGE = ROOT / "selfplay"
MODULES = sorted(PACKAGE.rglob("*.py"))
MAY_IMPORT = {
    "support": set(),
    "core": {"support"},
    "data": {"support", "core"},
    "serving": {"support", "core"},
    "games": {"support", "core", "data", "serving"},
    "config": {"support", "core", "games"},
    "cluster": {"support", "core"},
    "arena": {"support", "core", "cluster"},
    "league": {"support", "core", "config", "arena"},
    "lm": {"support", "core", "config"},
    "runs": {"support", "core", "config"},
    "players": {"support", "core", "config", "serving", "arena", "lm", "runs"},
    "evaluation": {"support", "core", "config", "data", "cluster", "arena", "lm", "players"},
    "checks": {"support", "core", "arena", "players", "evaluation"},
    "results": {"support", "core", "config", "runs", "evaluation"},
    "learn": {"support", "core", "config", "data", "cluster", "arena", "lm", "players"},
    "bridges": {"support", "core", "config", "arena", "games", "lm", "players"},
}
MAY_IMPORT["training"] = MAY_IMPORT.keys() - {"games", "checks", "bridges"}
MAY_IMPORT["commands"] = MAY_IMPORT.keys() - {"bridges"}
MAY_IMPORT["api"] = {"support", "core", "runs", "results", "commands"}
MAY_IMPORT["cli"] = {"support", "cluster", "results", "training", "commands"}
MAY_IMPORT["__init__"] = MAY_IMPORT.keys() - {"cli"}
KNOW_HYDRA = ("cli.py", "commands/compose/", "runs/sweeps.py")
WITH_TORCH = ("cluster", "lm", "players", "learn", "bridges", "training", "commands")


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.relative_to(PACKAGE).as_posix())
def test_imports_run_one_way(path):
    modules, relative = list(imported(path)), path.relative_to(PACKAGE)
    libraries, part = {module.split(".")[0] for module in modules}, relative.parts[0].removesuffix(".py")
    assert relative.as_posix().startswith(KNOW_HYDRA) or not libraries & {"hydra", "omegaconf"}
    assert part in WITH_TORCH or "torch" not in libraries
    assert {module.split(".")[1] for module in modules if module.startswith("selfplay.")} <= MAY_IMPORT[part] | {part}


def test_only_the_entry_points_lie_at_the_top():
    assert {path.stem for path in PACKAGE.glob("*.py")} == {"__init__", "api", "cli"}


def test_the_architecture_page_agrees_with_the_folders():
    page = (ROOT / "docs" / "reference/architecture.md").read_text()
    step, folders = page.split("## One step")[1].split("## Adding to it")[0].split("## The folders")
    assert re.findall(r"> \| (\w+) \|", step) == re.findall(r"(?m)^\| ([a-z]+) \|", step) != []
    assert all((PACKAGE / path).exists() for path in re.findall(r"`([\w/]+(?:/|\.py))`", step + folders))
    listed = re.findall(r"(?m)^- `(\w+)", folders)
    assert set(listed) == {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in MODULES} - {"__init__"}
    assert all(MAY_IMPORT[part] <= set(listed[:place]) for place, part in enumerate(listed))
