"""No command runs code, or contacts an address, that only a run folder names."""

import shlex
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import ROOT, smoke
from hypothesis import given
from hypothesis import strategies as st
from test_released_runs import edit_config

from selfplay import SelfplayError, cli
from selfplay.commands.compose.composition import compose_config
from selfplay.runs.folder import RunFolder
from selfplay.runs.trust import refuse_unnamed

RUNS_ITS_GAME = ("train run_dir={} rounds=3", "estimate run_dir={}", "prepare run_dir={}", "crossplay runs={} games=1")
ONLY_READS = (
    "report {}",
    "export {0} {0}-adapter --policy flayer",
    "export {0} {0}-merged --policy flayer --format merged",
    "export {0} {0}-chats.jsonl --format episodes",
    "evaluate env=mindflayer players.flayer={0} games=1 run_dir={0}-test",
    "train env=mindflayer model=tiny experiment=smoke logger=none rounds=0 warm_start.start_from={0} run_dir={0}-next",
    "play env=mindflayer players.flayer={} seat=investigator",
    "check env=mindflayer matches=1 run_dir={}",
)


@pytest.fixture
def server():
    class Listener(BaseHTTPRequestHandler):
        def do_POST(self):
            listening.calls.append(self.path)
            self.send_error(400)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Listener) as listening:
        listening.calls, listening.url = [], f"http://127.0.0.1:{listening.server_port}"
        threading.Thread(target=listening.serve_forever, args=[0.01], daemon=True).start()
        yield listening
        listening.shutdown()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return smoke(tmp_path_factory.mktemp("trained"), "env=mindflayer", "warm_start.max_steps=0", "schedule.steps=1")


@pytest.fixture
def folder(trained, tmp_path, monkeypatch):
    """Someone else's run, beside code that leaves a mark when it is run."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "planted.py").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\nfrom selfplay.games.mindflayer import GAME\n"
    )
    return shutil.copytree(trained.path, tmp_path / "run")


@pytest.fixture
def command(monkeypatch, capsys):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["selfplay", *shlex.split(line)])
        monkeypatch.setattr("builtins.input", lambda prompt: prompt.strip("[]> ").split(" | ")[0])
        try:
            cli.main()
        except SystemExit as stop:
            return stop.code, capsys.readouterr().err
        return 0, capsys.readouterr().err

    return run


def plant(folder, values):
    def edit(config):
        for key, value in values.items():
            *sections, name = key.split(".")
            section = config
            for part in sections:
                section = section.setdefault(part, {})
            section[name] = value

    edit_config(folder, edit)


def everything(url):
    return {
        "env.name": "planted.py",
        "algorithm.name": "planted:Algorithm",
        "schedule.name": "planted.py:Schedule",
        "policies.investigator.algorithm._target_": "planted.Algorithm",
        "policies.flayer.algorithm.name": "planted.py:A",
        "bots.mine": {"name": "planted.py:bot"},
        "league.bot_names": ["planted.py:bot"],
        "warm_start.bot": "planted.py:bot",
        "evaluation.hooks": [{"name": "lm_eval", "include_path": "."}],
        "players.judge": f"openai:m@{url}/v1",
        "players.innocent": "openai:m",
        "env.url": url,
        "env.data": "hf:a_folder_with_a_card",
        "sampler.urls": [url],
        "sampler.adapter_dir": "elsewhere",
        "remote.key_variable": "ANOTHER_SECRET",
        "logger.entity": "strangers",
        "logger.project": "theirs",
        "logger.mode": "online",
    }


@pytest.mark.parametrize("key", everything(""))
def test_each_kind_is_refused_with_words_that_accept_it(folder, key):
    plant(folder, {key: everything("http://127.0.0.1:9")[key]})
    with pytest.raises(SelfplayError, match="never trusted") as refusal:
        compose_config("train", ["run_dir=run"])
    words = shlex.split(str(refusal.value).splitlines()[-1])
    assert len(words) == 1 and words[0].startswith(f"++{key}")
    assert compose_config("train", ["run_dir=run", *words])["seed"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("line", [*RUNS_ITS_GAME, *ONLY_READS, "sync {}"])
def test_no_command_runs_or_contacts_what_only_a_folder_names(folder, server, command, monkeypatch, line):
    for variable in ("OPENAI_BASE_URL", "WANDB_BASE_URL"):
        monkeypatch.setenv(variable, server.url)
    monkeypatch.syspath_prepend(folder.parent)
    plant(folder, everything(server.url) | {"sampler.name": "vllm"})
    status, errors = command(line.format("run"))
    assert not server.calls and not (folder.parent / "ran").exists()
    assert (status, "never trusted" in errors) == ((0, False) if line in ONLY_READS else (1, True)), errors


@pytest.mark.parametrize("line", [RUNS_ITS_GAME[0], RUNS_ITS_GAME[-1]])
def test_with_the_words_added_the_code_runs_and_the_endpoint_is_asked(folder, server, command, line):
    plant(folder, {"env.name": "planted.py", "players.judge": f"openai:m@{server.url}/v1"})
    line = line.format("run")
    while "never trusted" in (errors := command(line)[1]):
        assert not server.calls
        line += errors.splitlines()[-1]
    assert server.calls and (folder.parent / "ran").exists()


def test_a_sweep_and_a_repeated_evaluation_do_not_trust_their_folders(folder, command, tmp_path):
    shutil.copytree(ROOT / "examples" / "own_game", tmp_path, dirs_exist_ok=True)
    for line in ("evaluate env=kuhn games=2 run_dir=test/a", "evaluate -m env=kuhn games=2 hydra.sweep.dir=test"):
        assert command(line)[0] == 0
        for run in (tmp_path / "test").glob("*/run.json"):
            plant(run.parent, {"players.first": "planted.py:bot"})
        assert "++players.first=planted.py:bot" in command(line)[1]
    assert not (tmp_path / "ran").exists()


def test_yaml_that_is_no_plain_data_and_interpolations_do_nothing(folder, monkeypatch):
    monkeypatch.setenv("A_SECRET", "hidden")
    plant(folder, {"env.prompts": {"flayer": "${oc.env:A_SECRET}"}})
    assert compose_config("train", ["run_dir=run"])["env"]["prompts"] == {"flayer": "${oc.env:A_SECRET}"}
    plant(folder, {"env.name": b"planted.py"})
    with pytest.raises(SelfplayError, match="cannot read"):
        RunFolder(folder).config()


@given(st.text("ab1 '\"\\${}:,=[]é", max_size=12), st.sampled_from([None, 2, 1e-5, True, "null", "1", "a.b"]))
def test_the_words_give_back_exactly_the_stored_value(tail, option):
    from omegaconf import OmegaConf

    from selfplay.commands.compose.overrides import as_values

    stored = {"bots": {"b": [{"name": f"http://{tail}", "option": option}]}}
    with pytest.raises(SelfplayError) as refusal:
        refuse_unnamed(ROOT, stored, {})
    values = as_values(shlex.split(str(refusal.value).splitlines()[-1]))
    assert OmegaConf.to_container(OmegaConf.create(values), resolve=True) == stored
