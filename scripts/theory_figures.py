"""The experiments and pictures of docs/theory.md. Run it from the top of the checkout."""

import math
from collections.abc import Callable

import matplotlib.pyplot as plt
import torch
from torch import Tensor
from torch.distributions import Normal

import rlgumbel

DRAWS = 1_000_000
SPREAD = math.pi / math.sqrt(6)
"""The Gumbel's standard deviation, which the other noises get too."""
NOISES: dict[str, Callable[[Tensor], Tensor]] = {
    "Gumbel": rlgumbel.gumbel_icdf,
    "Gaussian": Normal(0.0, SPREAD).icdf,
    "logistic": lambda u: u.logit() * SPREAD * math.sqrt(3) / math.pi,
    "uniform": lambda u: (u - 0.5) * SPREAD * math.sqrt(12),
}


def frequencies(probs: Tensor, icdf: Callable[[Tensor], Tensor]) -> Tensor:
    winners = (probs.log() + rlgumbel.sample_inverse_cdf(icdf, (DRAWS, len(probs)))).argmax(-1)
    return torch.bincount(winners, minlength=len(probs)) / DRAWS


def noise_figure() -> None:
    figure, panels = plt.subplots(1, 2, figsize=(9, 3), width_ratios=[5, 2], sharey=True, layout="constrained")
    for panel, probs in zip(panels, map(torch.tensor, ([0.6, 0.25, 0.1, 0.04, 0.01], [0.99, 0.01])), strict=True):
        print("wanted  ", probs.numpy().round(4))
        for index, (name, icdf) in enumerate(NOISES.items()):
            drawn = frequencies(probs, icdf)
            print(f"{name:8}", drawn.numpy().round(4))
            panel.bar(torch.arange(len(probs)) + 0.2 * index - 0.3, drawn / probs - 1, 0.2, bottom=1, label=name)
        panel.axhline(1, color="black", linewidth=0.8)
        panel.set(xticks=range(len(probs)), xticklabels=[f"{p:.2f}" for p in probs], xlabel="wanted probability")
    print("logistic on one of two", (math.log(0.01 / 0.99) + torch.rand(DRAWS).logit() > 0).float().mean().item())
    panels[0].set(ylabel="drawn / wanted")
    panels[0].legend(frameon=False)
    figure.savefig("docs/images/noise.png", dpi=100)


def temperature_figure() -> None:
    logits, weights = torch.tensor([0.0, 1.0, -1.0]), torch.tensor([1.0, -2.0, 0.5])
    probs = logits.softmax(0)
    truth = probs * (weights - probs @ weights)
    temperatures, rows = torch.logspace(-2, 1, 19), []
    for temperature in temperatures:
        batch = logits.repeat(DRAWS // 2, 1).requires_grad_()
        soft = rlgumbel.gumbel_softmax(batch, float(temperature), hard=False)
        (gradients,) = torch.autograd.grad((soft @ weights).sum(), batch)
        gradients /= truth.norm()
        bias = (gradients.mean(0) - truth / truth.norm()).norm()
        rows.append(
            [
                soft.detach().amax(-1).mean(),
                (gradients.norm(dim=-1) < 0.01).float().mean(),
                bias,
                gradients.var(0).sum(),
            ]
        )
    sharpness, vanished, bias, variance = torch.tensor(rows).T
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
    left.semilogx(temperatures, sharpness, label="largest entry of the sample")
    left.semilogx(temperatures, vanished, label="share of gradients that vanish")
    right.loglog(temperatures, bias, label="bias")
    right.loglog(temperatures, variance, label="variance")
    for panel in (left, right):
        panel.set(xlabel="temperature")
        panel.legend(frameon=False, loc="lower left")
    figure.savefig("docs/images/temperature.png", dpi=100)


def factors_figure() -> None:
    """Gradients of a joint critic with random weights, as the action gets more factors."""
    counts, names = (
        [1, 2, 4, 8, 16, 32, 64, 128, 256],
        ["score_function", "leave_one_out", "reinmax", "gumbel_st", "straight_through"],
    )
    found = []
    for count in counts:
        critic, head, features = (
            rlgumbel.JointCritic(4, [5] * count),
            rlgumbel.GumbelHead(4, [5] * count),
            torch.randn(8, 4),
        )
        torch.nn.init.normal_(critic.output.weight)
        found.append(rlgumbel.diagnose(critic, features, head(features), names, draws=512, truth_draws=8192))
    figure, panels = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
    for panel, measure, scale in zip(panels, ("variance", "cosine"), ("log", "linear"), strict=True):
        for name in names:
            panel.plot(counts, [getattr(each[name], measure) for each in found], label=name)
        panel.set(xlabel="factors of 5 choices", ylabel=measure, xscale="log", yscale=scale)
    figure.legend(panels[0].lines, names, frameon=False, loc="outside right upper")
    figure.savefig("docs/images/factors.png", dpi=100)


torch.manual_seed(0)
noise_figure()
temperature_figure()
factors_figure()
