"""The manual agrees with the code, its links lead somewhere, and its commands run from an installed wheel."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from documented import failures, mentions
from helpers import ROOT

from selfplay.commands.compose.composition import compose_config
from selfplay.games import game_names
from selfplay.runs.folder import flat
from selfplay.support.foreign_keys import TRL_KEYS

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_generated_pages_are_current():
    stale = [
        path.name for path, text in runpy.run_path(DOCS / "generate.py")["pages"]().items() if path.read_text() != text
    ]
    assert not stale, "run `make docs`"


@pytest.mark.parametrize("name", game_names())
def test_the_reference_has_every_key(name):
    page = (DOCS / "reference/config-keys.md").read_text()
    keys = dict(flat(compose_config("train", [f"env={name}"])))
    apart = re.compile(r"players\.|policies\.|env\.(roles|suites)\.|experiment|.*\.name")
    assert [key for key in keys if f"`{key}`" not in page and not apart.match(key)] == []


def test_the_page_for_trls_users_has_every_key_that_a_hint_knows():
    lines = (DOCS / "how-to/from-trl.md").read_text().splitlines()
    assert all(any(f"`{theirs}`" in own and f"`{ours}`" in own for own in lines) for theirs, ours in TRL_KEYS.items())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_every_page_is_listed(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings], (path, anchor)
    assert page.parent == ROOT or f"({page.relative_to(ROOT)}" in (ROOT / "README.md").read_text()


@pytest.fixture(scope="module")
def shown():
    """What the manual and the examples show. The changelog also names what is gone."""
    files = [*(page for page in PAGES if page.name != "CHANGELOG.md"), *sorted(ROOT.glob("examples/**/*.py"))]
    found = [mentions(file.read_text(), is_python=file.suffix == ".py") for file in files]
    return {kind: set().union(*(each[kind] for each in found)) for kind in found[0]}


@pytest.mark.parametrize(("kind", "at_least"), [("import", 20), ("name", 15), ("path", 25), ("command", 100)])
def test_every_import_name_path_and_command_in_the_manual_works(shown, kind, at_least):
    assert len(shown[kind]) >= at_least
    failed = failures({kind: shown[kind]})
    assert not failed, "\n".join(failed)


@pytest.mark.parametrize(
    "page",
    [
        "```python\nfrom selfplay.learn.algorithms import Nothing\n```",
        "Subclass `selfplay.learn.Nothing`.",
        "Measured by `python benchmarks/nothing.py --steps 4`.",
        "Run `selfplay trian`.",
        "Run `selfplay export RUN TARGET\n--formatting merged`.",
        "Run `selfplay evaluate RUN matches=4`.",
        "```sh\nselfplay train env=kuhn \\\n  rounds=-1  # none\n```",
        "```sh\ntorchrun --nproc-per-node 4 launch/train.py env=kuhn env.nothing=1\n```",
        "```sh\npython launch/train.py -m algo=grpo,nothing\n```",
        "```sh\npython launch/train.py seed=0,1\n```",
        "```text\n$ selfplay check --nothing\n```",
    ],
)
def test_a_mistake_in_a_page_is_found(page):
    assert len(failures(mentions(page))) == 1


def test_the_python_page_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text(blocks(DOCS / "how-to/python.md", "python")[0])
    assert runpy.run_path("page.py")["rows"] and "exploitability" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/tutorials/two-roles.md"])
def test_the_commands_run_from_a_wheel_with_the_tiny_model(page, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    where = {"cwd": shutil.copytree(ROOT / "examples/own_study", tmp_path / "study"), "input": "quit\n"}
    where["env"] = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    small = ["model=tiny", "logger=none", "rounds=1", "schedule.phases=null", "schedule.steps=1", "schedule.groups=2"]
    small += [
        "warm_start.max_steps=1",
        "warm_start.check_matches=2",
        "evaluation.games=12",
        "evaluation.validation_games=2",
    ]
    lines = [
        line.replace("python launch/train.py", "selfplay train")
        for own in blocks(ROOT / page, "sh")
        for line in own.splitlines()
    ]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("selfplay")]
    assert len(commands) > 6
    for words in commands:
        program = [Path(sys.executable).with_name("selfplay"), *words, *small * (words[0] == "train")]
        done = subprocess.run(program, capture_output=True, text=True, timeout=240, **where)
        assert done.returncode == 0, (words, done.stderr)
