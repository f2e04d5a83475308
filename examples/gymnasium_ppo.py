"""Stable-Baselines3 on the alignment simulator. Needs: pip install '.[gymnasium]' stable-baselines3"""

import sys

import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

import selfplay  # noqa: F401 (registers the environment)

days = int(sys.argv[1]) if len(sys.argv) > 1 else 20_480
model = PPO("MlpPolicy", gymnasium.make("selfplay/Alignment-v0", rules="classic"), seed=0).learn(days)
print("greedy return:", evaluate_policy(model, model.get_env(), n_eval_episodes=2)[0])
