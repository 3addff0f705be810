"""One SB3 script, first with the Gumbel head inside stock PPO, then moved to GumbelAC."""

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import rlgumbel

env = make_vec_env("CartPole-v1", n_envs=8)

# In PPO the head changes how actions are drawn. What is learned stays PPO's score function.
ppo = PPO(rlgumbel.GumbelPolicy, env, n_steps=128, seed=0).learn(20_000)
print("PPO with the Gumbel head:", evaluate_policy(ppo, env)[0])

# What it adds is an action that a loss of your own can differentiate.
distribution = ppo.policy.get_distribution(torch.randn(32, 4))
cost_of_pushing_right = distribution.rsample()[:, 1].mean()  # type: ignore[attr-defined]
cost_of_pushing_right.backward()

# In GumbelAC that path is how the actor learns: the critic's gradient comes back through the action.
agent = rlgumbel.GumbelAC("MlpPolicy", env, seed=0).learn(20_000)
print("GumbelAC:", evaluate_policy(agent, env)[0])
