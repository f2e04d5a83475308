import mmap
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from random import Random
from unittest.mock import patch

import pytest
import torch

import selfplay
from selfplay.arena.arena import play
from selfplay.arena.seating import deal_matches
from selfplay.commands.compose.composition import compose_config
from selfplay.config.sections import ModelConfig
from selfplay.core.episode import SampledToken, TokenSet, Trace
from selfplay.core.state import UNREADABLE_PENALTY
from selfplay.learn.engine import Engine
from selfplay.lm.loading import load_model
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.sampling.predictor import Predictor
from selfplay.lm.sampling.sampler import LocalSampler
from selfplay.lm.scoring import TokenBatch, chunks_of
from selfplay.players.bot import BotPlayer
from selfplay.runs.folder import RunFolder
from selfplay.training.experiment import Experiment
from selfplay.training.trainer import Trainer

ROOT = Path(__file__).parents[1]
TRAIN = ROOT / "launch" / "train.py"
SMOKE = ("model=tiny", "model.device=cpu", "experiment=smoke", "logger=none")
TIMINGS = ("seconds", "sampling_seconds", "tokens_per_second")


def smoke(run_dir, *overrides):
    return selfplay.train(*SMOKE, f"run_dir={run_dir}", *overrides)


def trainer_for(*overrides, run=None):
    return Trainer(Experiment.read(compose_config("train", [*SMOKE, *overrides])), run=run)


def function_player(game, bot):
    with_bot = copy(game)
    with_bot.bots = {"function": bot}
    return BotPlayer(with_bot, "function")


def play_bots(game, count, split="test", **bots):
    """Each policy's bot is named, or is a function. The game's reference bot plays the rest."""
    lineup = {key: BotPlayer(game, game.reference_bot) for key in game.policy_names}
    for key, bot in bots.items():
        lineup[key] = BotPlayer(game, bot) if isinstance(bot, str) else function_player(game, bot)
    return play(deal_matches(game, lineup, split, 0, count))


def launch(script, *arguments, cwd=ROOT, **options):
    command = [sys.executable, str(ROOT / "launch" / f"{script}.py"), *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=240, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


@contextmanager
def real_server(command_for):
    """Starts a program on a free loopback port, and yields its URL once it accepts connections."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def listens():
        assert process.poll() is None, "the server has ended"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command_for(port), stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(listens)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def runs_in(folder):
    return [RunFolder(file.parent) for file in sorted(folder.glob("*/run.json"))]


def load(name="tiny", **settings):
    return load_model(ModelConfig(**{"name": name, "cache_mb": 16, "device": "cpu", **settings}))


@contextmanager
def reserved_bytes():
    """Yields the size of each buffer that is reserved from the operating system, as the caches' are."""
    sizes, reserve = [], mmap.mmap

    def counted(descriptor, length, **options):
        if descriptor == -1:
            sizes.append(length)
        return reserve(descriptor, length, **options)

    with patch("mmap.mmap", counted):
        yield sizes


def sampler_for(model):
    return LocalSampler(Predictor(model))


def random_adapter(model, seed=0):
    """Unlike a new adapter, this one changes the model's output."""
    generator = torch.Generator().manual_seed(seed)
    new = model.lora.new_adapter(model.config.lora_rank, model.config.lora_alpha, seed)
    factors = {name: (a, 0.05 * torch.randn(b.shape, generator=generator)) for name, (a, b) in new.factors.items()}
    return model.lora.fit(Adapter(factors, new.alpha))


@torch.no_grad()
def training_logprobs(model, adapter, traces):
    batch = TokenBatch(traces)
    logprobs = torch.full((len(batch.label_of_token),), torch.nan)
    model.lora.activate(adapter)
    for chunk in chunks_of(model, batch):
        scores, _ = chunk()
        logprobs[scores.tokens.cpu()] = scores.logprobs.cpu()
    return logprobs


def sampled_logprobs(traces):
    return torch.tensor([draw.logprob for trace in traces for draw in trace.sampled])


def without_timings(rows):
    return [{key: value for key, value in row.items() if key not in TIMINGS} for row in rows]


def assert_rows_as_released(rows, released):
    """Other processors round differently, so figures are compared as between different numbers of ranks."""
    for ours, theirs in zip(without_timings(rows), without_timings(released), strict=True):
        for key in theirs.keys() - mended_ends(ours, theirs):
            value = theirs[key]
            assert ours[key] == (pytest.approx(value, rel=1e-3, abs=1e-4) if isinstance(value, float) else value), key


def mended_ends(ours, theirs):
    """Releases gave no width to matches that agreed, and let an interval leave the payoffs or fall below 0."""
    if not theirs.get("games") or ours["low"] == ours["high"]:
        return set()
    is_inside = theirs["low"] - 1e-4 <= ours["low"] and ours["high"] <= theirs["high"] + 1e-4
    if theirs["low"] == theirs["high"] or (is_inside and theirs["metric"].endswith("return")):
        return {"low", "high"}
    left_the_payoffs = theirs["metric"].endswith("return") and theirs["low"] == ours["low"] - UNREADABLE_PENALTY
    return {"low"} if left_the_payoffs or theirs["low"] < 0 == ours["low"] else set()


def files_in(folder, pattern="*.safetensors"):
    found = {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob(pattern)}
    assert found
    return found


def assert_same_run(first, second, weights="*.safetensors"):
    assert without_timings(first.metrics) == without_timings(second.metrics)
    assert list(first.episodes()) == list(second.episodes())
    assert list(first.records()) == list(second.records())
    assert first.info()["best"] == second.info()["best"]
    for part in ("adapters", "snapshots"):
        assert files_in(first.path / part, weights) == files_in(second.path / part, weights)
    latest = [max((run.path / "checkpoints").glob("[0-9]*")) for run in (first, second)]
    assert files_in(latest[0], weights) == files_in(latest[1], weights)


def assert_close_runs(first, second):
    """The same matches, and all else up to rounding: what another number of ranks may change."""

    def played(run):
        return [
            e
            | {
                "turns": [
                    t | {"tokens": t.get("tokens", {}).get("reply_ids"), "chances": 0, "advantage": 0}
                    for t in e["turns"]
                ]
            }
            for e in run.episodes()
        ]

    assert played(first) == played(second)
    for ours, theirs in zip(without_timings(first.metrics), without_timings(second.metrics), strict=True):
        assert ours.keys() == theirs.keys()
        for key in ours.keys() - {"tokens_saved", "tokens_computed"}:  # ranks share no prefixes with each other
            # Engines round the norm that they clip by differently. The gradient of a nearly certain choice is
            # exponential in its logit, and magnifies that.
            relative = 1e-2 if key == "grad_norm" else 1e-3
            close = (
                pytest.approx(theirs[key], rel=relative, abs=1e-4) if isinstance(theirs[key], float) else theirs[key]
            )
            assert ours[key] == close, key
    for policy in (first.path / "adapters").iterdir():
        ours, theirs = (Adapter.load(run.adapter_folder(policy.name)).flat() for run in (first, second))
        start = Adapter.load(first.adapter_folder(policy.name, "warm_start")).flat()
        assert (ours - theirs).abs().max() < 1e-4
        assert (ours - theirs).norm() <= 0.01 * (ours - start).norm()  # the rounds move the weights by little more


def branching_traces(seed, count=10, longest=40):
    """Prompts that grow out of one another, with listed, free and forced reply tokens."""
    rng, rows, traces = Random(seed), [()], []
    for _ in range(count):
        stem = rng.choice(rows)
        prompt = stem[: rng.randint(len(stem) // 2, len(stem))] + tuple(
            rng.choices(range(256), k=rng.randint(8, longest))
        )
        for _ in range(rng.randint(1, 2)):
            reply = tuple(rng.choices(range(4, 256), k=rng.randint(1, 4)))
            draws = [
                SampledToken(i, rng.choice([TokenSet.TEXT, TokenSet.ANY, (1, token), (token, 2, 3)]), 0.0)
                for i, token in enumerate(reply)
            ]
            traces.append(Trace(prompt, reply, tuple(draws[rng.randrange(len(draws)) :]), rng.choice([0.7, 1.0])))
            rows.append(prompt + reply)
    return traces + traces[:2]


def gradient(model, adapter, traces, cache=None):
    batch = TokenBatch(traces, with_entropy=True)
    weights = torch.randn(len(batch.label_of_token), generator=torch.Generator().manual_seed(0)).to(model.device)
    whole = Engine(model, cache).gradient(
        adapter, batch, lambda s: (weights[s.tokens] * s.logprobs + 0.1 * s.entropy).sum()
    )
    return whole[: len(adapter.flat())]


def relative_error(ours, expected):
    return float((ours - expected).norm() / expected.norm())
