import gymnasium as gym
import psutil

import rlgumbel


def test_memory_stays_flat_over_a_million_steps(algorithm):
    sparing = {"n_epochs": 1, "batch_size": 2048}
    if algorithm is rlgumbel.GumbelSAC:
        sparing = {"updates_per_step": 5e-4, "buffer_size": 50_000}
    envs = gym.make_vec("CartPole-v1", 512)
    model = algorithm("MlpPolicy", envs, policy_kwargs={"net_arch": [16]}, seed=0, **sparing).learn(140_000)
    before = psutil.Process().memory_info().rss
    model.learn(1_000_000, reset_num_timesteps=False)
    # Keeping no more than each step's observation would take 16 MB.
    assert psutil.Process().memory_info().rss - before < 8e6
