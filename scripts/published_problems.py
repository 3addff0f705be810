"""Two published problems on which a biased estimator stalls: REBAR's toy and ReinMax's polynomial."""

import argparse

import torch

import rlgumbel

TARGET = 0.45


def minimise(estimator: str, bits: int, power: float, rate: float, batch_size: int, steps: int) -> float:
    """The exact value of E[mean |x − 0.45|^power] after Adam."""
    torch.manual_seed(0)
    logits = torch.zeros(bits, 2, requires_grad=True)
    optimizer = torch.optim.Adam([logits], rate, fused=True)
    for _ in range(steps):
        optimizer.zero_grad()
        batch = logits.expand(batch_size, -1, -1)
        rlgumbel.expectation(
            lambda y: ((y[..., 1] - TARGET).abs() ** power).mean(-1), batch, estimator
        ).mean().backward()
        optimizer.step()
    one = logits.softmax(-1)[:, 1].mean().item()
    return one * (1 - TARGET) ** power + (1 - one) * TARGET**power


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("estimators", nargs="*", default=["straight_through", "gumbel_st", "reinmax", "rebar"])
torch.set_num_threads(1)
print(f"{'':18} toy     P = 1.5 P = 2   P = 3")
print(f"{'optimum':18}", *(f"{TARGET**power:.5f}" for power in (2, 1.5, 2, 3)))
for name in parser.parse_args().estimators:
    values = [
        minimise(name, 1, 2, 1e-2, 4096, 3000),
        *(minimise(name, 128, power, 1e-3, 64, 8000) for power in (1.5, 2, 3)),
    ]
    print(f"{name:18}", *(f"{value:.5f}" for value in values), flush=True)
