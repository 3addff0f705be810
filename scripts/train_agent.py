"""Train an agent, save it, load it and play it."""

import gymnasium as gym

import rlgumbel

model = rlgumbel.GumbelAC("MlpPolicy", "CartPole-v1", seed=0, tensorboard_log="runs/script").learn(30_000)
model.save("runs/script/cartpole")

model = rlgumbel.GumbelAC.load("runs/script/cartpole")
print(f"Mean return: {rlgumbel.evaluate(model, gym.make('CartPole-v1')).mean():.0f}")
print("To see the curves, run: tensorboard --logdir runs/script")
