"""An actor-critic in plain PyTorch, with only the head and a critic from rlgumbel."""

import gymnasium as gym
import torch
from torch import nn

import rlgumbel

ENVS, STEPS, ITERATIONS, GAMMA = 32, 16, 100, 0.98

torch.manual_seed(0)
envs = gym.make_vec("CartPole-v1", ENVS, vectorization_mode="sync", vector_kwargs={"autoreset_mode": "Disabled"})
body, head = nn.Sequential(nn.Linear(4, 64), nn.Tanh()), rlgumbel.GumbelHead(64, [2])
critic = rlgumbel.AdditiveCritic(4, [2])
optimizer = torch.optim.Adam([*body.parameters(), *head.parameters(), *critic.parameters()], 3e-3)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, ITERATIONS)

state = torch.as_tensor(envs.reset(seed=0)[0])
for iteration in range(1, ITERATIONS + 1):
    rollout = []
    with torch.no_grad():
        for _ in range(STEPS):
            action = head(body(state)).rsample()
            reached, reward, terminated, truncated = map(torch.as_tensor, envs.step(action.argmax(-1).numpy())[:4])
            done = terminated | truncated
            # This critic is linear in the action, so its value at the probabilities is the exact expectation.
            next_value = critic(reached, head(body(reached)).probs)
            rollout.append((state, action, (1 - GAMMA) * reward.float() + GAMMA * next_value * ~terminated, done))
            state = torch.as_tensor(envs.reset(options={"reset_mask": done.numpy()})[0]) if done.any() else reached
    states, actions, targets, ended = map(torch.cat, zip(*rollout, strict=True))

    for _ in range(8):
        critic_loss = nn.functional.mse_loss(critic(states, actions), targets)
        policy = head(body(states))
        actor_loss = -(policy.expectation(critic.frozen_at(states)) + 1e-3 * policy.entropy()).mean()
        optimizer.zero_grad()
        (critic_loss + actor_loss).backward()
        optimizer.step()
    schedule.step()
    if iteration % 20 == 0:
        print(f"{iteration * ENVS * STEPS} steps: {int(ended.sum())} episodes ended in the last {len(ended)} steps")
