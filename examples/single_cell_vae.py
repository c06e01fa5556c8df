"""A small variational autoencoder for simulated single-cell counts, with each library's likelihood."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from torchstan.distributions import NegativeBinomial2, ZeroInflatedNegativeBinomial2

# Of the counts, the log means, the precisions and, for zero inflation, the gate logits.
Likelihood = Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]


def with_torchstan(counts: Tensor, log_mu: Tensor, phi: Tensor, gate: Tensor | None) -> Tensor:
    if gate is None:
        return NegativeBinomial2(log_mu=log_mu, phi=phi).log_prob(counts)
    return ZeroInflatedNegativeBinomial2(log_mu=log_mu, phi=phi, gate_logits=gate).log_prob(counts)


def with_torch(counts: Tensor, log_mu: Tensor, phi: Tensor, gate: Tensor | None) -> Tensor:
    plain: Tensor = torch.distributions.NegativeBinomial(phi, logits=log_mu - phi.log()).log_prob(counts)
    if gate is None:
        return plain
    return torch.where(counts == 0, torch.logaddexp(gate, plain), plain) - nn.functional.softplus(gate)


def simulate(cells: int, genes: int) -> Tensor:
    """Five cell types. About 85 % of the counts are zero."""
    profiles = -2.65 + 1.5 * torch.randn(genes) + 0.7 * torch.randn(5, genes)
    log_mu = profiles[torch.randint(5, (cells,))] + 0.3 * torch.randn(cells, 1)
    return NegativeBinomial2(log_mu=log_mu, phi=torch.randn(genes).exp()).sample()


class Autoencoder(nn.Module):
    def __init__(
        self, genes: int, likelihood: Likelihood, zero_inflated: bool, hidden: int = 128, latent: int = 10
    ) -> None:
        super().__init__()
        self.likelihood = likelihood
        self.encoder = nn.Sequential(nn.Linear(genes, hidden), nn.ReLU(), nn.Linear(hidden, 2 * latent))
        self.decoder = nn.Sequential(nn.Linear(latent, hidden), nn.ReLU())
        self.log_mu = nn.Linear(hidden, genes)
        self.gate = nn.Linear(hidden, genes) if zero_inflated else None
        self.log_phi = nn.Parameter(torch.zeros(genes))

    def forward(self, counts: Tensor, features: Tensor) -> Tensor:
        """The negative evidence lower bound of a cell, on average."""
        centre, log_spread = self.encoder(features).chunk(2, -1)
        hidden = self.decoder(centre + log_spread.exp() * torch.randn_like(centre))
        gate = None if self.gate is None else self.gate(hidden)
        log_likelihood = self.likelihood(counts, self.log_mu(hidden), self.log_phi.exp(), gate).sum()
        divergence: Tensor = ((centre.square() + (2 * log_spread).exp() - 1) / 2 - log_spread).sum()
        return (divergence - log_likelihood) / len(counts)


def train(
    counts: Tensor, likelihood: Likelihood, zero_inflated: bool, steps: int, batch: int = 128
) -> tuple[list[float], float]:
    """Each step's loss, and the median seconds of a whole step."""
    torch.manual_seed(1)
    model = Autoencoder(counts.shape[1], likelihood, zero_inflated)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3, fused=True)
    batches = list(zip(counts.split(batch), counts.log1p().split(batch), strict=True))
    losses, seconds = [], []
    for step in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(*batches[step % len(batches)])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    return losses, statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genes", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--zero-inflated", action="store_true")
    options = parser.parse_args()
    torch.manual_seed(0)
    counts = simulate(2048, options.genes)
    print(f"Batches of 128 cells by {options.genes} genes, {(counts == 0).float().mean():.0%} zeros\n")
    print(f"{'':10}{'first loss':>12}{'last loss':>12}{'a step':>12}")
    for name, likelihood in (("torchstan", with_torchstan), ("torch", with_torch)):
        losses, seconds = train(counts, likelihood, options.zero_inflated, options.steps)
        print(f"{name:10}{losses[0]:12.2f}{losses[-1]:12.2f}{seconds * 1e3:9.2f} ms")


if __name__ == "__main__":
    main()
