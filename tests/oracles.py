"""Right answers that owe nothing to the package."""

import itertools

import torch
from scipy import stats

SIGNIFICANCE = 1e-4


def fits(indices, probs):
    """A chi-squared test of draws against probabilities."""
    probs = torch.as_tensor(probs, dtype=torch.float64)
    counts = torch.bincount(indices.flatten(), minlength=len(probs)).double()
    if counts[probs == 0].any():
        return False
    expected = probs[probs > 0] / probs.sum() * counts.sum()
    return stats.chisquare(counts[probs > 0], expected).pvalue > SIGNIFICANCE


def enumerated_gradient(f, logits, sizes):
    """The gradient of E[f] to flat logits, from a sum over every joint action."""
    logits = logits.double().requires_grad_()
    probs = [part.softmax(-1) for part in logits.split(sizes)]
    total = 0
    for action in itertools.product(*map(range, sizes)):
        one_hot = torch.cat([torch.eye(size)[choice] for size, choice in zip(sizes, action, strict=True)])
        chance = torch.stack([p[choice] for p, choice in zip(probs, action, strict=True)]).prod()
        total = total + chance * f(one_hot[None])[0]
    return torch.autograd.grad(total, logits)[0].float()
