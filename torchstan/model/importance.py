"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, JMLR 2024)."""

import math

import torch
from torch import Tensor


def smooth(log_ratios: Tensor) -> tuple[Tensor, float]:
    """The log ratios with the largest replaced by quantiles of a fitted Pareto tail, and its shape k."""
    ordered, order = log_ratios.double().sort()
    count, top = len(ordered), ordered[-1].item()
    longest = math.ceil(min(count / 5, 3 * math.sqrt(count)))
    cutoff = max(ordered[max(count - longest - 1, 0)].item() - top, math.log(torch.finfo(torch.float64).tiny))
    if longest >= 5 and cutoff > -1e-6:  # the largest are equal up to rounding, so the ratios are bounded
        return log_ratios, -math.inf
    tail = ordered[ordered - top > cutoff] - top
    if len(tail) < 5:
        return log_ratios, math.inf

    k, scale = _fit_pareto(tail.exp() - math.exp(cutoff))
    survival = 1 - (torch.arange(len(tail)).to(tail) + 0.5) / len(tail)
    quantiles = scale * (-k * survival.log()).expm1() / k
    smoothed = log_ratios.clone()
    smoothed[order[-len(tail) :]] = ((quantiles + math.exp(cutoff)).log().clamp(max=0) + top).to(smoothed)
    return smoothed, k


def _fit_pareto(excesses: Tensor) -> tuple[float, float]:
    """The shape and scale, from sorted excesses, by Zhang and Stephens's posterior mean of -shape / scale."""
    count = len(excesses)
    points = 30 + math.isqrt(count)
    quartile = excesses[int(count / 4 + 0.5) - 1]
    grid = 1 / excesses[-1] + (1 - (points / (torch.arange(points).to(excesses) + 0.5)).sqrt()) / (
        3 * quartile
    )
    shapes = (-grid[:, None] * excesses).log1p().mean(-1)
    profile = count * ((-grid / shapes).log() - shapes - 1)
    rate = profile.softmax(0) @ grid
    shape = (-rate * excesses).log1p().mean().item()
    # The shape is drawn towards 1/2 as if by ten more draws.
    return (count * shape + 5) / (count + 10), -shape / rate.item()
