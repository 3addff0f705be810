"""The same estimators outside RL: a VAE with 10 categorical latents, on scikit-learn's 8×8 digits.

The digits are by Alpaydin and Kaynak (UCI Machine Learning Repository). Needs: pip install ".[examples]"
"""

import argparse
import math

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import rlgumbel

LATENTS, CHOICES = 10, 10


def train(estimator: str, seed: int, train_images: Tensor, test_images: Tensor, steps: int) -> float:
    """The negative evidence lower bound on the test images, in nats, with one-hot latents."""
    torch.manual_seed(seed)
    body, head = nn.Sequential(nn.Linear(64, 128), nn.ReLU()), rlgumbel.GumbelHead(128, [CHOICES] * LATENTS, estimator)
    decoder = nn.Sequential(nn.Linear(LATENTS * CHOICES, 128), nn.ReLU(), nn.Linear(128, 64))
    optimizer = torch.optim.Adam(nn.ModuleList([body, head, decoder]).parameters(), 2e-3, fused=True)

    def loss(images: Tensor) -> Tensor:
        def reconstruction(latents: Tensor) -> Tensor:
            return nn.functional.binary_cross_entropy_with_logits(decoder(latents), images, reduction="none").sum(-1)

        posterior = head(body(images))
        return (posterior.expectation(reconstruction) + LATENTS * math.log(CHOICES) - posterior.entropy()).mean()

    for _ in range(steps):
        optimizer.zero_grad()
        loss(train_images[torch.randint(len(train_images), (64,))]).backward()
        optimizer.step()
    head.estimator = rlgumbel.GumbelST()
    with torch.no_grad():
        return loss(test_images.repeat(20, 1)).item()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("estimators", nargs="*", default=["score_function", "gumbel_st", "gumbel_soft", "reinmax"])
parser.add_argument("--steps", type=int, default=3000)
args = parser.parse_args()

torch.set_num_threads(1)
digits = torch.as_tensor(load_digits().data > 7).float()
digits = digits[torch.randperm(len(digits), generator=torch.Generator().manual_seed(0))]
for name in args.estimators:
    print(f"{name:18}", *(f"{train(name, seed, digits[:1500], digits[1500:], args.steps):.2f}" for seed in range(3)))
