import os
import socket
import subprocess
import sys

import pytest
from helpers import SMOKE, launch, load, random_adapter, smoke

import selfplay
from selfplay import SelfplayError
from selfplay.commands.compose.composition import CONFIG_DIR, compose_config
from selfplay.core.plugins import load_plugin
from selfplay.games import game_names
from selfplay.learn.algorithms import BUILT_IN
from selfplay.training.experiment import Experiment

SERVED = ["sampler.urls=[http://unused]"]
NEEDS = {
    "sampler=vllm": SERVED,
    **{f"experiment={path.stem}": SERVED for path in CONFIG_DIR.glob("experiment/*_4b_*")},
    "env=custom": ["env.name=kuhn"],
    "algorithm=custom": ["algorithm.name=rloo"],
    "schedule=custom": ["schedule.name=shared"],
    "model=tabular": ["env=recalltrace"],
    "model=mlp": ["env=alignment"],
    "env=conversation": [
        f"env.data={CONFIG_DIR.parent / 'examples/own_study/trips.csv'}",
        "env.reward={name:exact,field:city}",
        "+env.roles.clerk.system=Hello",
        "env.turns=[{role:clerk,prompt:Hello}]",
    ],
    "algorithm=distill": ["algorithm.teacher=base"],
    "env=openenv": ["env.url=http://unused"],
}
GROUPS = ("model", "env", "schedule", "experiment", "logger", "distributed", "sampler")


@pytest.mark.parametrize(
    "choice",
    [f"{g}={p.stem}" for g in GROUPS for p in sorted(CONFIG_DIR.glob(f"{g}/[!_]*.yaml"))]
    + [f"algorithm={name}" for name in (*BUILT_IN, "custom")],
)
def test_every_preset_composes(choice):
    resolved = Experiment.read(compose_config("train", [choice, *NEEDS.get(choice, [])])).resolved()
    assert Experiment.read(resolved).resolved() == resolved


@pytest.mark.parametrize(
    ("overrides", "temperature", "entropy"),
    [([], 4, 0.2), (["sampler=vllm", *SERVED], 2, 0.2), (["env.answers=written"], 1, 0)],
)
def test_the_mutation_user_explores_listed_answers_as_far_as_its_sampler_allows(overrides, temperature, entropy):
    user = Experiment.read(compose_config("train", ["env=mutation", *overrides])).policies["user"]
    assert (user.sampling.temperature, user.algorithm.entropy) == (temperature, entropy)


@pytest.mark.parametrize("name", game_names())
def test_a_game_has_the_same_defaults_in_python_and_in_yaml(name):
    options = load_plugin("selfplay.games", name, "game").options_type().model_dump(mode="json")
    assert compose_config("train", [f"env={name}"])["env"] == {
        "name": name,
        **options,
        "prompts": {},
        "reword": [],
        "weights": {},
    }


def assert_short_error(result, *words):
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    assert len(result.stderr.splitlines()) <= 5, result.stderr
    assert all(word in result.stderr for word in words), result.stderr


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("env=avalom", ["avalom", "avalon, ", "kuhn"]),
        ("algo=grop", ["grop", "grpo"]),
        ("round=3", ["'round'", "'rounds'"]),
        ("env.veiw=brief", ["env.veiw", "'env.view'"]),
        ("+env.veiw=brief", ["veiw", "'view'"]),
        ("rounds=-1", ["rounds=-1", "greater than or equal to 0"]),
        ("env.players=4", ["env.players=4", "5"]),
        ("env.view=short", ["env.view=short", "'brief', 'transcript' or 'compact'"]),
        ("rounds", ["rounds", "key=value"]),
        ("players.evil=sweep/seed=0", ["players.evil=sweep/seed=0", "Quote a value"]),
        ("seed=1,2", ["seed=1,2", "multirun"]),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_no_folder(tmp_path, argument, words):
    assert_short_error(launch("train", argument, cwd=tmp_path), *words)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("rounds=true", "rounds must be a number"),
        ("rounds=1.5", "rounds=1.5"),
        ("algorithm.learning_rate=nan", "algorithm.learning_rate=nan"),
        ("algorithm.minibatches=3", "exceeds schedule.groups=2"),
        ("algorithm.name=sarsa", "unknown algorithm 'sarsa'.*grpo"),
        ("sampling.temperature=0", "sampling.temperature=0"),
        ("league.bots=-1", "league.bots=-1"),
        ("league={latest:0,bots:0}", "league: one of latest"),
        ("league.bot_names=[niave]", "league.bot_names: .*Did you mean 'naive'"),
        ("schedule.group_size=1", "grpo compares the matches of a group"),
        ("schedule.phases=[{learners:[god]}]", "phases.0.learners: .*Did you mean 'good'"),
        ("curriculum.bar=0.5", "avalon has no levels"),
        ("warm_start.start_from=naive", "start_from=naive: it must be an adapter"),
        ("distributed.name=zero4", "distributed.name=zero4"),
        ("warm_start.bot=clever", "warm_start.bot: .*naive"),
        ("+policies.god.algorithm.kl=1", "Did you mean 'good'"),
        ("+policies.good.algorithm.kl=-1", "policies.good.algorithm.kl=-1"),
        ("players.evil=naiv", "players.evil=naiv: .*Did you mean 'naive'"),
        ("players.percival=naive", "players.percival: unknown"),
        ("model.attention=flash", "flash-attn"),
        ("model.device=cuda:99", "no such device"),
        ("seed=${nowhere}", "nowhere"),
    ],
)
def test_bad_settings_are_named(tmp_path, override, message):
    with pytest.raises(SelfplayError, match=message):
        smoke(tmp_path, override)


def test_bad_players_are_named(smoke_run, model_folder, tmp_path):
    other_base = [f"players.evil={tmp_path / 'adapter'}"]
    random_adapter(load()).save(tmp_path / "adapter", model_folder(hidden_size=32))
    for overrides, message in [
        ([f"players.evil={smoke_run.path}@7"], "unknown snapshot '7'.*1, 2, best, last, start, warm_start"),
        (["env=kuhn", f"players.player={smoke_run.path}"], "no adapter for the policy 'player'; it has: evil, good"),
        (other_base, "made for another model"),
    ]:
        with pytest.raises(SelfplayError, match=message):
            selfplay.evaluate(*overrides, f"run_dir={tmp_path / 'out'}")
    (tmp_path / "adapter" / "adapter_model.safetensors").write_bytes(b"torn")
    with pytest.raises(SelfplayError, match="cannot read the adapter"):
        selfplay.evaluate(*other_base, f"run_dir={tmp_path / 'out'}")


def test_an_unknown_model_is_named_and_does_not_claim_the_folder(tmp_path):
    with pytest.raises(SelfplayError, match="cannot load the model 'no/such-model'"):
        smoke(tmp_path, "env=kuhn", "model.name=no/such-model")
    assert smoke(tmp_path, "env=kuhn").info()["status"] == "finished"


@pytest.mark.slow
def test_an_unreachable_hub_gets_a_short_message(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # bound but not listening, so connections are refused
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path / "cache")}
        environment = os.environ | hub | {"HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"}
        result = launch("train", "model.name=some/model", cwd=tmp_path, env=environment)
    assert_short_error(result, "some/model", "connection")


@pytest.mark.slow
def test_a_prompt_longer_than_the_context_gets_a_short_message(tmp_path, model_folder):
    short = model_folder(max_position_embeddings=128)
    result = launch("train", *SMOKE, f"model.name={short}", "env.view=transcript", cwd=tmp_path)
    assert_short_error(result, "exceed the context", "128")


def test_configs_are_checked_and_bots_play_without_torch(tmp_path):
    program = (
        "import sys, selfplay, selfplay.cli, selfplay.commands.compose.composition as c;"
        "import selfplay.training.experiment as e;"
        "e.Experiment.read(c.compose_config('train', [])); selfplay.evaluate('games=2');"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, capture_output=True)


def test_chats_in_another_encoding_are_read_once_it_is_named(tmp_path):
    chat = '{"messages": [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Zoë"}]}'
    (tmp_path / "chats.jsonl").write_text(chat, encoding="cp1252")
    words = [*SMOKE, "env=kuhn", f"warm_start.data={tmp_path / 'chats.jsonl'}"]
    with pytest.raises(SelfplayError, match=r"line 1.*warm_start\.encoding"):
        Experiment.read(compose_config("train", words))
    experiment = Experiment.read(compose_config("train", [*words, "warm_start.encoding=cp1252"]))
    assert experiment.policies["player"].chats.train[0].messages[-1]["content"] == "Zoë"


def test_a_learner_trains_on_its_whole_distribution_and_is_evaluated_with_top_p():
    settings = Experiment.read(compose_config("train", ["sampling.top_p=0.5"])).policies["good"]
    assert (settings.sampling.top_p, settings.evaluation_sampling.top_p) == (1, 0.5)
    with pytest.raises(SelfplayError, match="whole distribution"):
        Experiment.read(compose_config("train", ["+policies.good.sampling.top_k=5"]))
