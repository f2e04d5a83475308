"""PPO on the classic medium rules within 20,480 days: ours beside Stable-Baselines3's, on one thread.

The time is that of learning alone, without imports and evaluation.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import selfplay
from selfplay.evaluation.intervals import average

DAYS, EPISODES = 20_480, 20


class Result(NamedTuple):
    greedy_return: float
    hallucinations: float
    seconds: float
    days: int


def ours(seed: int) -> Result:
    with TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        quiet = ("logger=none", "threads=1", f"evaluation.games={EPISODES}", "evaluation.validation_games=0")
        rows = selfplay.train("experiment=alignment_classic", f"seed={seed}", f"run_dir={folder}", *quiet).metrics
    last = {row["metric"]: row["mean"] for row in rows if row["kind"] == "eval"}
    seconds, days = (sum(row.get(key, 0) for row in rows) for key in ("seconds", "decisions"))
    return Result(last["greedy_return"], last["greedy_hallucination_count"], seconds, days)


def peer(seed: int, normalised: bool, **settings: Any) -> Result:
    env: Any = DummyVecEnv([partial(gymnasium.make, "selfplay/Alignment-v0", rules="classic")])
    env = VecNormalize(env, norm_reward=False) if normalised else env
    model, started = PPO("MlpPolicy", env, seed=seed, device="cpu", **settings), time.perf_counter()
    model.learn(DAYS)
    seconds, env.training = time.perf_counter() - started, False
    seen, total, counts = env.reset(), 0.0, list[float]()
    while len(counts) < EPISODES:
        seen, (reward,), (done,), (info,) = env.step(model.predict(seen, deterministic=True)[0])
        total += float(reward)
        counts += [info["hallucination_count"]] if done else []
    return Result(total / EPISODES, fmean(counts), seconds, model.num_timesteps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    torch.set_num_threads(1)
    entries: dict[str, Callable[[int], Result]] = {
        "selfplay": ours,
        "Stable-Baselines3, defaults": partial(peer, normalised=False),
        "Stable-Baselines3, normalised": partial(peer, normalised=True),
        "Stable-Baselines3, normalised, our discount and lambda": partial(
            peer, normalised=True, gamma=0.9, gae_lambda=0.8
        ),
    }
    seeds = range(parser.parse_args().seeds)
    for name, run in entries.items():
        returns, hallucinations, seconds, days = zip(*map(run, seeds), strict=True)
        mean, low, high, _ = average(returns)
        each = ", ".join(f"{value:.1f}" for value in returns)
        cost = f"{fmean(seconds):.1f} s, {fmean(days):,.0f} days"
        print(
            f"{name}: {mean:.1f} ({low:.1f} to {high:.1f}; {each}), {fmean(hallucinations):g} hallucinations, {cost}",
            flush=True,
        )


if __name__ == "__main__":
    main()
