"""Stable-Baselines3's side of `train.py`. It runs in its own venv, and prints its result.

The settings are those that RL Baselines3 Zoo has tuned for each task.
"""

import json
import sys
import time

import gymnasium
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

NAMES = ["learning_rate", "batch_size", "buffer_size", "gamma", "target_update_interval"]
NAMES += ["train_freq", "gradient_steps", "exploration_fraction", "exploration_final_eps"]
ZOO = {
    "CartPole-v1": (50_000, [2.3e-3, 64, 100_000, 0.99, 10, 256, 128, 0.16, 0.04]),
    "MountainCar-v0": (120_000, [4e-3, 128, 10_000, 0.98, 600, 16, 8, 0.2, 0.07]),
}


def main(name, seed, threads):
    torch.set_num_threads(int(threads))
    steps, values = ZOO[name]
    settings = dict(zip(NAMES, values, strict=True), policy_kwargs={"net_arch": [256, 256]})
    start = time.perf_counter()
    agent = DQN("MlpPolicy", name, learning_starts=1000, seed=int(seed), device="cpu", **settings)
    agent.learn(steps)
    seconds = time.perf_counter() - start
    score, _ = evaluate_policy(agent, Monitor(gymnasium.make(name)), n_eval_episodes=100)
    print(json.dumps({"seconds": seconds, "steps": steps, "score": float(score)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
