"""A small variational autoencoder for simulated single-cell counts, with each library's likelihood.

python examples/single_cell_vae.py --device cuda --autocast
torchrun --standalone --nproc-per-node 2 examples/single_cell_vae.py --device cuda
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable

import torch

# The optimiser would import this later. Its default arguments would then hold on to the process group, whose
# threads can abort the exit.
import torch.distributed.nn
from torch import Tensor, distributed, nn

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
        self.likelihood, self.latent = likelihood, latent
        self.encoder = nn.Sequential(nn.Linear(genes, hidden), nn.ReLU(), nn.Linear(hidden, 2 * latent))
        self.decoder = nn.Sequential(nn.Linear(latent, hidden), nn.ReLU())
        self.log_mu = nn.Linear(hidden, genes)
        self.gate = nn.Linear(hidden, genes) if zero_inflated else None
        self.log_phi = nn.Parameter(torch.zeros(genes))

    def forward(self, counts: Tensor, features: Tensor, noise: Tensor) -> Tensor:
        """The negative evidence lower bound of a cell, on average."""
        centre, log_spread = self.encoder(features).float().chunk(2, -1)
        hidden = self.decoder(centre + log_spread.exp() * noise)
        gate = None if self.gate is None else self.gate(hidden)
        log_likelihood = self.likelihood(counts, self.log_mu(hidden), self.log_phi.exp(), gate).sum()
        divergence: Tensor = ((centre.square() + (2 * log_spread).exp() - 1) / 2 - log_spread).sum()
        return (divergence - log_likelihood) / len(counts)


def train(
    counts: Tensor,
    likelihood: Likelihood,
    zero_inflated: bool,
    steps: int,
    batch: int = 128,
    autocast: bool = False,
) -> tuple[list[float], float]:
    """Each step's loss, and the median seconds of a whole step. Under torchrun, processes share a batch."""
    torch.manual_seed(1)
    device, is_shared = counts.device, distributed.is_initialized()
    model = Autoencoder(counts.shape[1], likelihood, zero_inflated).to(device)
    forward = nn.parallel.DistributedDataParallel(model) if is_shared else model
    own = slice(distributed.get_rank(), None, distributed.get_world_size()) if is_shared else slice(None)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3, fused=True)
    batches = list(zip(counts.split(batch), counts.log1p().split(batch), strict=True))
    losses, seconds = counts.new_empty(steps), []
    for step in range(steps):
        start = time.perf_counter()
        cells, features = batches[step % len(batches)]
        noise = torch.randn(len(cells), model.latent, device=device)
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
            loss = forward(cells[own], features[own], noise[own])
        loss.backward()
        optimizer.step()
        losses[step] = loss.detach()
        torch.get_device_module(device).synchronize()  # only for the clock
        seconds.append(time.perf_counter() - start)
    if is_shared:
        distributed.all_reduce(losses)
        losses /= distributed.get_world_size()
    return losses.tolist(), statistics.median(seconds)


def join_processes(device: torch.device) -> torch.device:
    """Under torchrun: starts the process group, and gives each process a GPU of its own."""
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--genes", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--zero-inflated", action="store_true")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--autocast", action="store_true", help="run the layers in bfloat16")
    options = parser.parse_args()
    is_shared = distributed.is_torchelastic_launched()
    device = join_processes(options.device) if is_shared else options.device
    if device.type == "cuda":  # validation would wait for the GPU at every step
        torch.distributions.Distribution.set_default_validate_args(False)
    torch.manual_seed(0)
    counts = simulate(2048, options.genes).to(device)
    lines = [
        f"Batches of 128 cells by {options.genes} genes, {(counts == 0).float().mean():.0%} zeros\n",
        f"{'':10}{'first loss':>12}{'last loss':>12}{'a step':>12}",
    ]
    for name, likelihood in (("torchstan", with_torchstan), ("torch", with_torch)):
        losses, seconds = train(
            counts, likelihood, options.zero_inflated, options.steps, autocast=options.autocast
        )
        lines.append(f"{name:10}{losses[0]:12.2f}{losses[-1]:12.2f}{seconds * 1e3:9.2f} ms")
    if not is_shared or distributed.get_rank() == 0:
        print("\n".join(lines))
    if is_shared:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
